"""Naming some of a server's tools gives those only, taking something away gives nothing, and no guard is idle."""

import random
import re

import pytest

from tests.support.client import faults, results
from tests.support.documents import apply, document, done, plan, shown
from tests.support.installation import unique
from tests.support.mcp_servers import add_server

pytestmark = pytest.mark.own_catalog

BANK = {f"bank__tool_{n:04}" for n in range(4)}
TILL = {"till__tool_0000", "till__tool_0001", "till__refund"}
ONE, TWO = "bank__tool_0000", "bank__tool_0001"
NONE = {"mode": "NONE"}
OFFERED = "capabilities { tools { entries(first: 200, status: AVAILABLE) { nodes { name } } } }"


@pytest.fixture(scope="module", autouse=True)
def servers(shared, shop):
    api = shared.servers[0].api
    add_server(api, shared.folder, {"id": "bank"}, numbered=4)
    add_server(api, shared.folder, {"id": "till"}, numbered=2, hinted={"refund": {"destructiveHint": False}})


def offered(api, agent):
    return {node["name"] for node in api.agent(agent["id"], OFFERED)["capabilities"]["tools"]["entries"]["nodes"]}


def served(api, agent):
    return {name for name in offered(api, agent) if "__" in name}


def selected(*names, **more):
    return {"mode": "SELECTED", "allowed": list(names), **more}


def add_preset(api, *include, **more):
    return api.ok("createPreset", "preset { id revision }", id=unique("preset"), include=list(include), **more)[
        "preset"
    ]


def warnings(agent):
    return {problem["path"]: problem["message"] for problem in agent["readiness"]["warnings"]}


def test_naming_some_of_a_servers_tools_anywhere_gives_those_only(api, model, model_server):
    preset = add_preset(api, {"name": ONE}, {"name": TWO})["id"]
    for tools, mcp in (
        (NONE, selected(ONE, TWO)),
        (NONE, selected("bank", ONE, TWO)),
        (selected(ONE, TWO), selected("bank")),
        (selected("*_000[01]"), selected("bank")),
        (selected(ONE), selected(TWO)),
        (selected(presets=[preset]), selected("bank")),
        (selected(presets=[preset]) | NONE, selected("bank")),
    ):
        agent = api.create(model=model, tools=tools, mcp=mcp)
        api.ask(agent)
        assert set(model_server.requests[-1].tools) == offered(api, agent) == {ONE, TWO}
        assert warnings(agent) == {}


def test_a_server_whose_tools_are_not_named_stays_whole(api, model):
    programs = add_preset(api, {"name": "calculator"}, {"name": "look_*"})
    agent = api.create(model=model, tools=selected(ONE, presets=[programs["id"]]))
    assert served(api, agent) == {ONE, *TILL}
    api.ok("deletePreset", id=programs["id"], expectedRevision=1)
    assert offered(api, agent) == {ONE, *TILL}
    assert served(api, api.create(model=model, tools=NONE, mcp=selected("bank"))) == BANK


def test_a_preset_of_reading_tools_holds_back_those_that_write(api, model):
    agent = api.create(model=model, tools=selected(presets=[add_preset(api, {"risk": "READ"})["id"]]))
    assert served(api, agent) == BANK | TILL - {"till__refund"}


def test_deselecting_the_last_tool_gives_none_until_the_whole_server_is_asked_for(api, model):
    agent = api.create(model=model, tools=selected(ONE), mcp=selected("bank"))
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"tools": {"allowed": []}})
    assert api.agent(agent["id"], "draft { gained lost }")["draft"] == {"gained": [], "lost": [ONE]}
    assert {"path": "mcp.limited"} in api.agent(agent["id"], "draft { changes { path } }")["draft"]["changes"]
    assert "mcp.limited" in api.http.get(f"/agents/{agent['id']}/dialogs/review").text
    overridden = api.ok("resolve", OFFERED, agentId=agent["id"], overrides={"tools": {"allowed": []}})
    assert overridden["capabilities"]["tools"]["entries"]["nodes"] == []

    agent = api.update(agent, tools={"allowed": []})
    assert (offered(api, agent), agent["document"]["mcp"]["limited"]) == (set(), ["bank"])
    assert 'no tool of "bank"' in warnings(agent)["mcp.allowed"]
    agent = api.update(agent, tools={"allowed": [TWO]})
    assert offered(api, agent) == {TWO}
    assert offered(api, api.update(agent, tools={"allowed": []}, mcp={"limited": []})) == BANK


@pytest.mark.postgres
def test_a_presets_limit_outlasts_its_includes_and_itself_also_in_a_live_version(api, model, model_server):
    preset = add_preset(api, {"name": ONE})
    agent = api.create(model=model, tools=selected(presets=[preset["id"]]), skills=NONE, mcp=selected("bank", "till"))
    api.ok("publishAgent", id=agent["id"], expectedRevision=1)

    def head_and_live():
        api.ask(agent)
        return offered(api, agent), set(model_server.requests[-1].tools)

    api.ok("updatePreset", id=preset["id"], expectedRevision=1, include=[])
    assert head_and_live() == (TILL, {ONE, *TILL})
    api.ok("deletePreset", id=preset["id"], expectedRevision=2)
    assert head_and_live() == (TILL, {ONE, *TILL})
    api.ok("createPreset", id=preset["id"])
    assert offered(api, agent) == TILL


def test_a_mistyped_preset_opens_no_server(api, model):
    agent = api.create(model=model, tools=selected(presets=["never-made"]))
    assert (offered(api, agent), "tools.presets" in warnings(agent)) == (set(), True)


def test_removing_a_verifier_does_not_hand_its_tool_to_the_model(api, model):
    agent = api.create(model=model, verifiers={"known": {"kind": "lookup", "tool": ONE}})
    assert served(api, api.update(agent, verifiers={})) == BANK - {ONE} | TILL


def test_emptying_one_of_the_two_lists_of_skills_brings_no_skill_in(api, model, model_server):
    for name, category in (("jam", "food"), ("soup", "food"), ("knots", "outdoors")):
        api.ok("createSkill", id=name, description=f"About {name}", body="Body", categories=[category])
    for emptied in ("allowed", "categories"):
        agent = api.create(model=model, skills=selected("jam", "knots", categories=["food"]))
        api.ask(api.update(agent, skills={emptied: []}))
        assert re.findall(r"About (\w+)", str(model_server.requests[-1].messages)) == ["jam"]


def test_the_picker_lists_servers_with_their_tools_and_says_which_server_is_limited(api, model):
    agent = api.create(model=model, tools=selected(ONE), mcp=selected("bank", "till__gone"))
    text = api.http.get(f"/agents/{agent['id']}/picker", params={"field": "mcp.allowed", "rows": 1}).text
    names = [name for name in re.findall(r'checkbox" value="([^"]+)"', text) if name[:4] in ("bank", "till")]
    assert names == ["bank", *sorted(BANK), "till", "till__gone", *sorted(TILL)]
    assert text.count("Only its named tools") == 1


def test_a_document_that_drops_the_last_name_keeps_the_limit_at_each_apply(api):
    def text(*names):
        return document("Agent", id=name, name=name, tools={"mode": "selected", "allowed": list(names)})

    name = unique("filed")
    done(apply(api, text(ONE)))
    for _ in range(2):
        done(apply(api, text()))
        assert (served(api, {"id": name}) & BANK, api.agent(name)["revision"]) == (set(), 2)


def test_an_admin_who_picks_tools_of_a_restricted_server_grants_it(api, model, tmp_path):
    vault = add_server(api, tmp_path, numbered=2)
    api.switch("MCP_SERVER", vault.id, restricted=True)
    agent = api.create(model=model, tools=NONE, mcp=selected(vault.tool("tool_0001"), required=[vault.id]))
    assert (offered(api, agent), agent["readiness"]["ready"]) == ({vault.tool("tool_0001")}, True)


BLOCK = {"action": "BLOCK"}
IDLE_GUARDS = [
    ({"tools": {"disabled": ["tool_0003"]}}, "tools.disabled", "bank__tool_0003"),
    ({"tools": {"disabled": ["mcp__till__refund"]}}, "tools.disabled", "till__refund"),
    ({"tools": {"policies": [{"tools": ["till_refund"], **BLOCK}]}}, "tools.policies[0].tools", "till__refund"),
    ({"tools": {"policies": [{"tools": ["tool_*"], **BLOCK}]}}, "tools.policies[0].tools", "bank__tool_*"),
    # A Program has this name too, but the agent's own tool is the server's.
    ({"tools": {"policies": [{"tools": ["refund"], **BLOCK}]}}, "tools.policies[0].tools", "till__refund"),
    ({"tools": {"resources": {"Refund": {"permission": "always_ask"}}}}, "tools.resources.Refund", "refund"),
    (
        {"tools": {"policies": [{"tools": [ONE], "when": [{"argument": "txt", "op": "EQ", "value": 1}], **BLOCK}]}},
        "tools.policies[0].when[0].argument",
        "text",
    ),
    ({"mcp": {"disabled": ["til"]}}, "mcp.disabled", "till"),
    ({"mcp": {"allowed": ["till__refunds"]}}, "mcp.allowed", "till__refund"),
]


@pytest.mark.parametrize(("changes", "path", "meant"), IDLE_GUARDS)
def test_a_guard_that_matches_nothing_says_what_was_meant_and_stops_publishing(api, model, changes, path, meant):
    agent = api.create(model=model, tools=NONE, skills=NONE, mcp=selected("bank", "till"))
    agent = api.update(agent, **changes)
    assert warnings(agent)[path].endswith(f'Did you mean "{meant}"?')
    refused = api.send("publishAgent", id=agent["id"], expectedRevision=agent["revision"])
    assert faults(refused) == [("NOT_READY", path)]


def test_a_presets_exclude_that_matches_nothing_is_a_warning_and_guards_that_match_are_not(api, model):
    preset = add_preset(api, {"server": "bank"}, exclude=[{"name": "tool_0003"}])
    agent = api.create(model=model, tools=selected(presets=[preset["id"]]))
    assert 'Did you mean "bank__tool_0003"?' in warnings(agent)["tools.presets"]
    rules = {"disabled": ["shell", "bank__*", "create_agent"], "policies": [{"tools": ["*refund"], **BLOCK}]}
    assert warnings(api.create(model=model, tools=rules)) == {}


def test_a_tool_that_was_not_picked_cannot_be_called(api, model, model_server):
    model_server.call("till__refund")
    agent = api.create(model=model, mcp=selected("till__tool_0000"))
    assert results(api.ask(agent)) == ["You have no tool of that name."]


NAMES = ["calculator", "look_*", "refund", ONE, TWO, "bank__*", "till__refund", "*_0001", "*", "typo"]
SERVED_NAMES = ["bank", "till", "*", ONE, "till__refund", "till__tool_*"]
SELECTORS = [
    *({"name": name} for name in NAMES),
    {"server": "bank"},
    {"risk": "READ"},
    {"server": "t*", "risk": "WRITE"},
]
MODES = ["NONE", "SELECTED", "ALL"]


class Generated:
    """Random agents that share random presets, and every way to take something from them."""

    def __init__(self, api, model, seed):
        self.api = api
        self.random = random.Random(seed)
        self.presets = {}
        self.stem = unique("shared")
        for number in range(3):
            lists = {"include": self.some(SELECTORS, 3), "exclude": self.some(SELECTORS, 1)}
            api.ok("createPreset", id=f"{self.stem}-{number}", **lists)
            self.presets[f"{self.stem}-{number}"] = lists | {"expectedRevision": 1}
        self.agents = [api.create(model=model, **self.config()) for _ in range(4)]

    def some(self, choices, most):
        return self.random.sample(choices, self.random.randint(0, most))

    def config(self):
        tools_mode, mcp_mode = self.random.choices(MODES, weights=[1, 4, 2], k=2)
        presets = self.some([*self.presets, f"{self.stem}-*"], 2)
        if self.random.random() < 0.4:  # With names beside it, a preset is seldom all that limits a server.
            return {"tools": {"mode": tools_mode, "presets": [self.random.choice(list(self.presets))]}}
        return {
            "tools": {"mode": tools_mode, "allowed": self.some(NAMES, 3), "presets": presets},
            "mcp": {"mode": mcp_mode, "allowed": self.some(SERVED_NAMES, 3)},
        }

    def narrowings(self):
        for index, agent in enumerate(self.agents):
            for section in ("tools", "mcp"):
                policy = agent["document"].get(section, {})
                for mode in MODES[: MODES.index(policy.get("mode", "all").upper())]:
                    yield self.edit, index, section, "mode", mode
                for field in ("allowed", "presets"):
                    for name in policy.get(field, ()):
                        yield self.edit, index, section, field, [other for other in policy[field] if other != name]
            yield self.edit, index, "tools", "disabled", [*agent["document"].get("tools", {}).get("disabled", ()), ONE]
        for name, preset in self.presets.items():
            yield self.delete_preset, name
            yield self.edit_preset, name, "exclude", [*preset["exclude"], self.random.choice(SELECTORS)]
            for selector in preset["include"]:
                yield self.edit_preset, name, "include", [other for other in preset["include"] if other != selector]

    def edit(self, index, section, field, value):
        self.agents[index] = self.api.update(self.agents[index], **{section: {field: value}})

    def edit_preset(self, name, field, value):
        preset = self.presets[name]
        preset[field] = value
        self.api.ok("updatePreset", id=name, **preset)
        preset["expectedRevision"] += 1

    def delete_preset(self, name):
        self.api.ok("deletePreset", id=name, expectedRevision=self.presets.pop(name)["expectedRevision"])

    def offers(self):
        return [offered(self.api, agent) for agent in self.agents]


@pytest.mark.parametrize("seed", range(8))
def test_removing_or_narrowing_anything_never_adds_a_tool_to_any_agent(api, model, seed):
    generated = Generated(api, model, seed)
    first = before = generated.offers()
    for _ in range(16):
        narrow, *arguments = generated.random.choice(list(generated.narrowings()))
        narrow(*arguments)
        after = generated.offers()
        assert [new - old for new, old in zip(after, before, strict=True)] == [set()] * 4, arguments
        before = after
    for name in list(generated.presets):
        generated.delete_preset(name)
    assert [new - old for new, old in zip(generated.offers(), before, strict=True)] == [set()] * 4
    assert before != first


@pytest.mark.parametrize("side", ["include", "exclude"])
@pytest.mark.parametrize(
    ("selector", "meant"),
    [
        ({"name": "tool_0003"}, "bank__tool_0003"),
        ({"server": "bnk", "risk": "READ"}, "bank"),
        ({"name": "refund", "server": "till"}, "till__refund"),
    ],
)
def test_a_line_of_a_preset_that_matches_nothing_stops_publishing(api, model, side, selector, meant):
    api.ok("createPreset", id=(preset := unique("preset")), **{side: [selector]})
    for mode in ("SELECTED", "NONE"):
        agent = api.create(model=model, tools={"mode": mode, "presets": [preset]}, skills=NONE, mcp=selected("bank"))
        assert warnings(agent)["tools.presets"].endswith(f'Did you mean "{meant}"?')
        assert faults(api.send("publishAgent", id=agent["id"], expectedRevision=1)) == [("NOT_READY", "tools.presets")]


@pytest.mark.parametrize("way", ["emptied", "glob", "deleted"])
def test_an_export_keeps_the_limits_that_presets_once_set(api, model, way):
    stem = unique("old")
    api.ok("createPreset", id=f"{stem}-a", include=[{"name": ONE}])
    api.ok("createPreset", id=f"{stem}-b")
    tools = selected(presets=[f"{stem}-a" if way == "emptied" else f"{stem}-*"])
    agent = api.create(name=stem, model=model, tools=tools, skills=NONE, mcp=selected("bank", "till"))
    if way == "deleted":
        api.ok("deletePreset", id=f"{stem}-a", expectedRevision=1)
    else:
        api.ok("updatePreset", id=f"{stem}-a", expectedRevision=1, include=[])
    files = api.query("query($ids: [ID!]) { exportAgents(ids: $ids, catalog: true) { text } }", ids=[stem])
    copy = unique("new")
    texts = [file["text"].replace(stem, copy) for file in files]
    done(apply(api, *texts))
    assert served(api, agent) == served(api, {"id": copy}) == TILL
    assert done(apply(api, *texts)) == []


def test_a_presets_file_cannot_lift_its_former_limits_and_applies_alike_twice(api):
    name = unique("filed")
    done(apply(api, document("Preset", id=name, include=[{"name": ONE}], former_servers=[])))
    emptied = document("Preset", id=name, former_servers=[])
    assert f"SET Preset {name} former_servers" in done(apply(api, emptied))
    assert done(apply(api, emptied)) == []
    assert re.search(r"former_servers:\W+bank", shown(api, "Preset", name))


@pytest.mark.parametrize(
    ("before", "after", "path"),
    [
        ({"tools": {"allowed": [ONE]}}, {"mcp": {"limited": []}}, "mcp.limited"),
        ({"verifiers": {"known": {"kind": "lookup", "tool": ONE}}}, {"tools": {"disabled": []}}, "tools.disabled"),
    ],
)
def test_a_file_whose_second_apply_would_lift_what_its_first_added_is_refused(api, before, after, path):
    name = unique("filed")
    done(apply(api, document("Agent", id=name, name=name, **before)))
    had = offered(api, {"id": name})
    for _ in range(2):
        (problem,) = apply(api, document("Agent", id=name, name=name, **after))["problems"]
        assert (problem["path"], '"bank' in problem["message"], offered(api, {"id": name})) == (path, True, had)


def test_a_plan_says_what_an_agent_gains_and_which_limit_it_adds(api, model):
    name = unique("filed")
    fields = {"id": name, "name": name, "skills": {"mode": "none"}, "mcp": {"mode": "selected", "allowed": ["bank"]}}
    done(apply(api, document("Agent", **fields, tools={"mode": "selected", "allowed": [ONE]})))
    planned = plan(api, document("Agent", **fields))
    assert f"SET Agent {name} mcp.limited" in done(planned)
    (gains,) = [warning["message"] for warning in planned["warnings"] if " gains " in warning["message"]]
    assert ("calculator" in gains, "bank" in gains) == (True, False)
