from datetime import UTC, datetime, timedelta
from itertools import product

from hypothesis import given, settings
from hypothesis import strategies as st

from retinue.spec.config import AgentConfig, parse_config
from retinue.spec.flows.analysis import publish_problems, untrusted_binds
from retinue.spec.flows.gates import explain, gates, holds, open_routes, unmet
from retinue.spec.flows.state import SlotWrite, State
from tests.support.everything import every_flow_field

NOW = datetime(2030, 1, 1, tzinfo=UTC)
WRITERS = ["llm", "host", "verifier:v"]
SLOTS = {"a": {"type": "integer", "set_by": WRITERS}, "b": {"type": "integer", "set_by": ["host"]}}
# Numbers that no other words of a message hold. Text is invalid in these slots, and so is the writer llm in "b".
VALUES = [7001, 7002, "7001"]
WRITES = [None, *product(VALUES, WRITERS, [60, 61])]

checks = st.fixed_dictionaries(
    {},
    optional={
        "set": st.just(True),
        "eq": st.sampled_from([7001, 7002.0, "7001", None]),
        "in": st.lists(st.sampled_from(VALUES), max_size=2),
        "provenance": st.sampled_from(WRITERS),
        "max_age": st.just("1m"),
    },
).filter(bool)
simple = st.sampled_from([{"set": True}, {"set": False}, *({"provenance": writer} for writer in WRITERS)])
leaves = st.builds(lambda slot, check: {"slot": slot} | check, st.sampled_from("aab"), simple | checks)
trees = st.recursive(
    leaves,
    lambda inner: (
        st.dictionaries(
            st.sampled_from(["all", "any"]), st.lists(inner, min_size=1, max_size=3), min_size=1, max_size=1
        )
        | st.fixed_dictionaries({"not": inner})
    ),
    max_leaves=6,
)
worlds = st.fixed_dictionaries({name: st.sampled_from(WRITES) for name in SLOTS})


def config_of(when, **route):
    routes = {"r": {"agent": "x", "when": when} | route}
    return parse_config(AgentConfig, {"state": SLOTS, "verifiers": {"v": {"kind": "lookup"}}, "routes": routes})


def state_of(config, world):
    held = ((name, write) for name, write in world.items() if write)
    writes = {name: SlotWrite(value=v, writer=w, at=NOW - timedelta(seconds=age)) for name, (v, w, age) in held}
    return State.of(config.state, writes)


def counts(name, write):
    return write is not None and isinstance(write[0], int) and write[1] in SLOTS[name]["set_by"]


def reference(tree, world):
    if "all" in tree:
        return all(reference(part, world) for part in tree["all"])
    if "any" in tree:
        return any(reference(part, world) for part in tree["any"])
    if "not" in tree:
        return not reference(tree["not"], world)
    if not counts(tree["slot"], world[tree["slot"]]):
        return tree.get("set") is False
    value, writer, age = world[tree["slot"]]
    return (
        tree.get("set", True)
        and tree.get("eq", value) == value
        and value in tree.get("in", [value])
        and tree.get("provenance", writer) == writer
        and ("max_age" not in tree or age <= 60)
    )


@settings(max_examples=150)
@given(trees, st.lists(worlds, min_size=3, max_size=3))
def test_generated_gates_agree_with_a_plain_evaluator_and_hide_trusted_values(tree, some_worlds):
    config = config_of(tree)
    assert config.document()["routes"]["r"]["when"] == tree
    for world in some_worlds:
        state, when = state_of(config, world), config.routes["r"].when
        reasons = unmet(when, state, NOW)
        assert holds(when, state, NOW) == explain(when, state, NOW).holds == (not reasons) == reference(tree, world)
        if all(write.is_trusted for write in state.writes.values()):
            assert "700" not in " ".join(reasons)


def bindable(when):
    config = config_of(when, bind={name: f"state.{name}" for name in SLOTS})
    return SLOTS.keys() - {problem.path.rpartition(".")[2] for problem in untrusted_binds(config)}


@settings(max_examples=150)
@given(trees | trees.map(lambda tree: {"all": [{"slot": "a", "set": True}, {"not": tree}]}))
def test_the_publish_check_never_accepts_a_gate_that_opens_without_trusted_provenance(tree):
    accepted = bindable(tree)
    for writes in product(WRITES, repeat=2):
        world = dict(zip(SLOTS, writes, strict=True))
        if reference(tree, world):
            assert all(counts(name, world[name]) and world[name][1] != "llm" for name in accepted)


def test_the_publish_check_accepts_the_gates_that_are_safe():
    def trusted(when):
        return "".join(sorted(bindable(when)))

    by = {writer: {"slot": "a", "provenance": writer} for writer in WRITERS}
    a_set, b_set = {"slot": "a", "set": True}, {"slot": "b", "set": True}
    assert trusted({"any": [by["host"], by["verifier:v"]]}) == "a"
    assert trusted({"all": [a_set, {"not": by["llm"]}, b_set]}) == "ab"
    assert trusted({"not": {"any": [{"not": by["host"]}, {"slot": "b", "set": False}]}}) == "ab"
    assert [trusted(when) for when in (None, a_set, {"not": by["llm"]}, {"any": [by["host"], b_set]})] == [""] * 4


def test_publishing_names_each_untrusted_bind_and_incomplete_part():
    document = every_flow_field("p:m")
    assert [p.path for p in publish_problems(parse_config(AgentConfig, document))] == [
        "routes.carrier.a2a.auth.client_secret"
    ]
    document["tools"] = {"resources": {"t": {"bind": {"who": "state.customer.id", "what": "state.order_no"}}}}
    document["scope"] = {"strict": True}
    document["verifiers"] |= {"code": {"kind": "mcp_code"}, "site": {"kind": "host_jwt", "algorithm": "HS256"}}
    document["routes"]["carrier"] = {"a2a": {"card_url": "https://c.example"}, "bind": {"x": "state.issue"}}
    found = {p.path: p.message for p in publish_problems(parse_config(AgentConfig, document))}
    assert list(found) == [
        "scope.topics",
        *(f"verifiers.code.{name}" for name in ("connector", "email_slot", "writes")),
        *(f"verifiers.site.{name}" for name in ("issuer", "audience", "claims", "secret")),
        "routes.carrier.a2a.finish.schema",
        "routes.carrier.bind.x",
        "tools.resources.t.bind.what",
    ]
    assert found["routes.carrier.bind.x"] == (
        'The gate can open while "issue" is not set or written by the model. Require the provenance host on every path.'
    )


def test_the_model_and_staff_are_told_why_a_gate_is_closed():
    either = {"any": [{"slot": "b", "eq": 7002, "max_age": "1m"}, {"not": {"slot": "b", "in": [7001]}}]}
    config = config_of({"all": [{"slot": "a", "eq": 7002, "provenance": "host"}, either]})
    (gate,) = gates(config, state_of(config, {"a": (7001, "llm", 0), "b": (7001, "host", 61)}), NOW)
    assert gate.unmet == [
        "a must be 7002 and written by host",
        "either (b must be a value that the route takes and at most 1m old) or (b must not be the value that it has)",
    ]
    stale, negated = gate.explanation.parts[1].parts
    assert (gate.is_open, negated.holds, negated.parts[0].holds) == (False, False, True)
    assert stale.reason == "It is 7001, written by host 61s ago. It must be 7002 and at most 1m old."
    assert gates(config, state_of(config, {}), NOW)[0].unmet == ["a must be set by host"]


def test_true_is_not_one():
    document = {"state": {"n": {"type": "number"}}, "routes": {"r": {"human": {}, "when": {"slot": "n", "eq": True}}}}
    config = parse_config(AgentConfig, document)
    assert open_routes(config, State.of(config.state).written({"n": 1}, "llm", NOW), NOW) == []


def test_open_routes_come_in_order_and_then_by_name():
    routes = {name: {"human": {}} for name in "dcba"} | {"shut": {"human": {}, "when": {"slot": "s", "set": True}}}
    document = {"state": {"s": {"type": "string"}}, "routes": routes, "router": {"order": ["shut", "c"]}}
    config = parse_config(AgentConfig, document)
    assert open_routes(config, State.of(config.state), NOW) == ["c", "a", "b", "d"]
