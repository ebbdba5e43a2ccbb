import random
from datetime import UTC, datetime
from itertools import product

import pytest

from retinue.spec.config import AgentConfig, parse_config
from retinue.spec.flows.gates import holds
from retinue.spec.flows.state import State
from retinue.spec.flows.unset_slots import deciding, opens_to_strangers, undecided_slots

NOW = datetime(2026, 1, 1, tzinfo=UTC)
SLOTS = {"plan": {"type": "string", "set_by": ["host"]}, "issue": {"type": "string"}}
FREE, ISSUE = {"slot": "plan", "eq": "free"}, {"slot": "issue", "eq": "free"}
SET, UNSET = {"slot": "plan", "set": True}, {"slot": "plan", "set": False}


def gated(when):
    return parse_config(AgentConfig, {"state": SLOTS, "routes": {"r": {"when": when, "human": {}}}})


def is_open(config, plan, issue):
    state = State.of(config.state)
    for name, value, writer in (("plan", plan, "host"), ("issue", issue, "llm")):
        state = state.written({name: value}, writer, NOW) if value else state
    return holds(config.routes["r"].when, state, NOW)


@pytest.mark.parametrize(
    ("when", "is_decided"),
    [
        ({"not": FREE}, False),
        ({"not": {"slot": "plan", "in": ["free"]}}, False),
        ({"not": {"any": [FREE, ISSUE]}}, False),
        ({"all": [ISSUE, {"not": FREE}]}, False),
        ({"any": [{"all": [SET, ISSUE]}, {"not": FREE}]}, False),
        ({"all": [SET, {"not": FREE}]}, True),
        ({"all": [{"slot": "plan", "provenance": "host"}, {"not": FREE}]}, True),
        ({"any": [UNSET, {"not": FREE}]}, True),
        ({"not": {"any": [UNSET, FREE]}}, True),
        ({"not": SET}, True),
        ({"not": {"not": FREE}}, True),
        ({"not": ISSUE}, True),
    ],
)
def test_only_a_not_over_a_trusted_value_needs_a_decision(when, is_decided):
    assert list(undecided_slots(gated(when))) == ([] if is_decided else [("r", "plan")])


def any_gate(chance, depth):
    kind = chance.choice(["leaf", "not", "not", "all", "any"]) if depth else "leaf"
    if kind == "leaf":
        return chance.choice([FREE, FREE, ISSUE, SET, UNSET])
    return {kind: any_gate(chance, depth - 1) if kind == "not" else [any_gate(chance, depth - 1) for _ in range(2)]}


def test_both_fixes_pass_the_check_and_change_nothing_for_a_slot_that_is_set():
    chance = random.Random(1)
    values = (None, "free", "other")
    for _ in range(200):
        config = gated(any_gate(chance, 4))
        gate = config.routes["r"].when
        closed, opened = (gated(deciding(gate, "plan", opens)) for opens in (False, True))
        assert [*undecided_slots(closed), *undecided_slots(opened)] == []
        for plan, issue in product(values, values):
            before = is_open(config, plan, issue)
            assert is_open(opened, plan, issue) == before
            if plan or not list(undecided_slots(config)):
                assert is_open(closed, plan, issue) == before
            if before and not plan:
                assert opens_to_strangers(gate, config.state)
