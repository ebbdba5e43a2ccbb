"""One policy for the preview, the search and the call."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.client import data_of, faults, results
from tests.support.installation import unique
from tests.support.mcp_servers import add_server

pytestmark = [pytest.mark.own_catalog, pytest.mark.heavy]

SKILLS = {"jam": ["food"], "knots": ["outdoors"], "soup": ["food"], "vault": ["food"]}
ENTRIES = "availableCount excludedCount missingCount entries(first: 200) { nodes { name status exclusion } }"
CAPABILITIES = f"capabilities {{ tools {{ {ENTRIES} }} skills {{ {ENTRIES} }} mcp {{ {ENTRIES} }} }}"


@pytest.fixture(scope="module")
def catalog(shared, shop):
    api = shared.servers[0].api
    for name, categories in SKILLS.items():
        api.ok("createSkill", id=name, description=f"About {name}", body=f"Body of {name}", categories=categories)
    served = add_server(api, shared.folder, {"id": "many"}, numbered=12)
    api.ok("createPreset", id="readers", include=[{"risk": "READ"}], exclude=[{"name": "calculator"}])
    api.ok("createPreset", id="few", include=[{"server": "many", "name": "*_000[0-3]"}, {"name": "refund"}])
    api.switch("SKILL", "vault", restricted=True)
    api.switch("PROGRAM", "close_account", restricted=True)
    return served


def statuses(capabilities, section):
    return {node["name"]: node["exclusion"] or node["status"] for node in capabilities[section]["entries"]["nodes"]}


def available(capabilities, section):
    names = {name for name, status in statuses(capabilities, section).items() if status == "AVAILABLE"}
    assert len(names) == capabilities[section]["availableCount"]
    return names


def preview(api, agent):
    return api.agent(agent["id"], CAPABILITIES)["capabilities"]


def policy(**lists):
    optional = {key: st.lists(st.sampled_from(names), max_size=3, unique=True) for key, names in lists.items()}
    return st.fixed_dictionaries({"mode": st.sampled_from(["ALL", "SELECTED", "NONE"]), **optional})


TOOL_NAMES = ["calculator", "refund", "close_account", "look_*", "*", "many__tool_000?", "web_fetch", "typo"]
SKILL_NAMES = [*SKILLS, "*o*", "typo"]


@settings(max_examples=12, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    tools=policy(allowed=TOOL_NAMES, disabled=TOOL_NAMES[:4] + TOOL_NAMES[5:], presets=["readers", "few", "typo"]),
    skills=policy(allowed=SKILL_NAMES, disabled=SKILL_NAMES, categories=["food", "outdoors"]),
    mcp=policy(allowed=["many", "m*", "typo"], disabled=["typo", "other", "x*", "many"]),
)
def test_what_the_preview_calls_available_is_what_the_model_can_list_find_load_and_call(
    api, catalog, model, model_server, tools, skills, mcp
):
    allow_all = [{"tools": ["*"], "action": "ALLOW"}]
    agent = api.create(model=model, tools=tools | {"policies": allow_all}, skills=skills, mcp=mcp)
    shown = preview(api, agent)
    names = [name for name, status in statuses(shown, "tools").items() if status != "MISSING"]
    arguments = {"calculator": {"expression": "1"}, "refund": {"customer": "c"}}
    model_server.requests.clear()
    model_server.reply(
        "", calls=[("tool_search", {"query": " ".join(names[n : n + 5])}) for n in range(0, len(names), 5)]
    )
    model_server.reply(
        "",
        calls=[
            *((name, arguments.get(name, {})) for name in names),
            *(("load_skill", {"name": name}) for name in SKILLS),
        ],
    )
    run = api.ask(agent)

    answers = data_of(run, "tool_result")
    first, searched = (
        set(request.tools) - {"tool_search", "load_skill", "read_skill_file"} for request in model_server.requests[:2]
    )
    found = {
        tool["name"]
        for a in answers
        if a["name"] == "tool_search" and not a["refused"]
        for tool in json.loads(a["text"])["tools"]
    }
    reached = {a["name"] for a in answers if a["name"] in names and "You have no tool" not in a["text"]}
    assert first | found == searched == reached == available(shown, "tools")

    listed = {name for name in SKILLS if f"About {name}" in str(model_server.requests[0].messages)}
    loaded = {name for name in SKILLS if f"Body of {name}" in str(results(run))}
    assert listed == loaded == available(shown, "skills")


def test_an_empty_selection_offers_nothing_and_a_call_made_anyway_has_no_effect(
    api, catalog, shop, model, model_server
):
    nothing = {"mode": "SELECTED", "allowed": []}
    agent = api.create(model=model, tools=nothing, skills=nothing, mcp=nothing)
    shop.take_calls()
    before = len(catalog.calls)
    calls = [
        ("refund", {"customer": "c"}),
        ("many__tool_0001", {}),
        ("load_skill", {"name": "jam"}),
        ("tool_search", {"query": "refund"}),
    ]
    model_server.reply("", calls=calls)
    run = api.ask(agent)

    assert [available(preview(api, agent), section) for section in ("tools", "skills", "mcp")] == [set()] * 3
    assert (model_server.requests[0].tools, model_server.requests[0].messages) == ({}, [("user", "Hi")])
    assert (run["status"], results(run)) == ("SUCCEEDED", ["You have no tool of that name."] * 4)
    assert (shop.take_calls(), len(catalog.calls)) == ([], before)


def test_a_typo_stays_missing_through_a_save_and_grants_nothing_else(api, catalog, shared, model, model_server):
    api.switch("PROGRAM", "read_file", enabled=True)
    (shared.outside / "note.txt").write_text("From the folder")
    agent = api.create(
        model=model, tools={"mode": "SELECTED", "allowed": ["read_file", "raed_file"]}, mcp={"mode": "NONE"}
    )
    assert statuses(preview(api, agent), "tools")["read_file"] == "NO_WORKING_FOLDER"
    agent = api.update(agent, environment={"cwd": str(shared.outside)})

    assert agent["document"]["tools"]["allowed"] == ["read_file", "raed_file"]
    assert faults(agent["readiness"]["warnings"]) == [("MISSING_REFERENCE", "tools.allowed")]
    shown = preview(api, agent)
    assert (statuses(shown, "tools")["raed_file"], available(shown, "tools")) == ("MISSING", {"read_file"})
    model_server.call("read_file", path="note.txt")
    assert "From the folder" in results(api.ask(agent))[0]


def test_presets_add_programs_and_limit_the_servers_that_they_name(api, catalog, model):
    agent = api.create(
        model=model,
        tools={"mode": "SELECTED", "presets": ["few"], "allowed": ["many__tool_0011"], "disabled": ["*_0000"]},
    )
    assert available(preview(api, agent), "tools") == {
        "refund",
        "many__tool_0001",
        "many__tool_0002",
        "many__tool_0003",
        "many__tool_0011",
    }

    readers = available(preview(api, api.update(agent, tools={"presets": ["readers"]}, mcp={"mode": "NONE"})), "tools")
    assert ("look_up" in readers, readers & {"calculator", "refund", "many__tool_0011"}) == (True, set())


def test_skill_names_and_categories_intersect_and_a_pin_holds_its_version(api, catalog, model, model_server):
    agent = api.create(
        model=model,
        skills={"mode": "SELECTED", "allowed": ["jam", "knots"], "categories": ["food"], "pins": {"jam": 1}},
    )
    assert available(preview(api, agent), "skills") == {"jam"}

    api.ok("updateSkill", id="jam", expectedRevision=1, body="Body of jam, the second")
    for pins, is_second in (({"jam": 1}, False), ({}, True)):
        agent = api.update(agent, skills={"pins": pins})
        model_server.call("load_skill", name="jam")
        assert ("the second" in results(api.ask(agent))[0]) is is_second
    assert faults(api.update(agent, skills={"pins": {"jam": 9}})["readiness"]["blockers"]) == [
        ("MISSING_REFERENCE", "skills.pins.jam")
    ]


def test_only_an_admin_grants_what_is_restricted(server, api, catalog, model):
    editor, named = server.user("editor"), {"mode": "SELECTED", "allowed": ["close_account"]}

    def status(agent):
        return statuses(preview(api, agent), "tools")["close_account"]

    theirs, mine = editor.create(model=model, tools=named), api.create(model=model, tools=named)
    theirs = api.update(theirs, description="An admin saves something else")
    copy = api.ok("duplicateAgent", "agent { id }", id=mine["id"])["agent"]
    assert [status(agent) for agent in (theirs, copy, api.create(model=model), mine)] == ["NOT_GRANTED"] * 3 + [
        "AVAILABLE"
    ]
    inline = editor.ok("resolve", CAPABILITIES, config={"tools": named})["capabilities"]
    assert statuses(inline, "tools")["close_account"] == "NOT_GRANTED"

    grant = {"kind": "PROGRAM", "name": "close_account", "agentId": theirs["id"], "granted": True}
    assert faults(editor.send("setGrant", **grant)) == [("FORBIDDEN", None)]
    api.ok("setGrant", **grant)
    assert status(theirs) == "AVAILABLE"
    assert status(editor.update(api.update(mine, tools={"allowed": []}), tools=named)) == "NOT_GRANTED"
    assert faults(editor.try_update(theirs, {"environment": {"cwd": "/"}})) == [("FORBIDDEN", "environment.cwd")]


@pytest.mark.parametrize(
    ("overrides", "path"),
    [
        ({"tools": {"disabled": []}}, "tools.disabled"),
        ({"tools": {"mode": "SELECTED", "allowed": ["look_up"]}}, "tools.allowed"),
        ({"skills": {"disabled": ["other"]}}, "skills.disabled"),
        ({"mcp": {"disabled": []}}, "mcp.disabled"),
        ({"tools": {"resources": {"refund": {"permission": "always_ask"}}}}, "tools.resources.refund.bind.customer"),
        (
            {"tools": {"resources": {"refund": {"bind": {"customer": {"const": "c"}}}}}},
            "tools.resources.refund.permission",
        ),
        ({"tools": {"policies": []}}, "tools.policies"),
        ({"environment": {"cwd": "/"}}, "environment.cwd"),
    ],
)
def test_an_override_cannot_lift_a_deny_a_bind_or_an_approval(api, catalog, model, model_server, overrides, path):
    resources = {"refund": {"bind": {"customer": {"const": "c"}}, "permission": "always_ask"}}
    tools = {"disabled": ["look_*"], "resources": resources, "policies": [{"tools": ["calculator"], "action": "BLOCK"}]}
    agent = api.create(model=model, tools=tools, skills={"disabled": ["jam"]}, mcp={"disabled": ["many"]})
    for field in ("overrides", "conversationOverrides"):
        assert faults(api.send("startRun", agentId=agent["id"], message="Hi", **{field: overrides})) == [
            ("FORBIDDEN", path)
        ]
    assert model_server.requests == []


def test_a_model_without_tools_is_offered_none_and_blocks_a_selection(api, catalog, agent, model, model_server):
    api.ok("updateModel", id=model["provider"], expectedRevision=1, model=model["id"], tools=False)
    api.ask(agent)
    assert (model_server.requests[0].tools, model_server.requests[0].messages) == ({}, [("user", "Hi")])
    assert faults(api.agent(agent["id"])["readiness"]["warnings"]) == [("UNAVAILABLE", "tools.mode")]
    selected = api.update(agent, tools={"mode": "SELECTED", "allowed": ["calculator"]})
    assert faults(selected["readiness"]["blockers"]) == [("INVALID", "tools.mode")]


def test_contradictions_are_refused_and_a_mistyped_bind_blocks(api, catalog, agent):
    for mcp in ({"mode": "NONE"}, {"mode": "SELECTED"}, {"disabled": ["m*"]}):
        assert faults(api.try_update(agent, {"mcp": mcp | {"required": ["many"]}})) == [("INVALID", "mcp.required")]
    mistyped = api.update(agent, tools={"resources": {"refund": {"bind": {"costumer": {"const": "c"}}}}})
    assert faults(mistyped["readiness"]["blockers"]) == [("MISSING_REFERENCE", "tools.resources.refund.bind.costumer")]


def test_capabilities_are_paged_and_filtered_and_a_draft_shows_what_it_gains_and_loses(api, catalog, model):
    agent = api.create(
        model=model, tools={"mode": "SELECTED", "allowed": ["refund", "a_typo"]}, skills={"mode": "NONE"}
    )

    def page(arguments):
        return api.agent(
            agent["id"],
            f"capabilities {{ tools {{ entries({arguments}) {{ nodes {{ name }} pageInfo {{ endCursor }} }} }} }}",
        )["capabilities"]["tools"]["entries"]

    first = page("first: 12, status: AVAILABLE")
    assert page(f'status: AVAILABLE, after: "{first["pageInfo"]["endCursor"]}"')["nodes"] == [{"name": "refund"}]
    assert page("status: MISSING")["nodes"] == [{"name": "a_typo"}]
    assert page('search: "MONEY"')["nodes"] == [{"name": "refund"}]

    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"tools": {"allowed": ["look_up"]}})
    assert api.agent(agent["id"], "draft { gained lost }")["draft"] == {"gained": ["look_up"], "lost": ["refund"]}


def impact(api, kind, name, change, among):
    query = """query($k: CatalogKind!, $n: String!, $c: CatalogChange!) { impact(kind: $k, name: $n, change: $c) {
        losing { id } noLongerReady { id } gaining { id } } }"""
    found = api.query(query, k=kind, n=name, c=change)
    return [[label for label, agent in among.items() if {"id": agent["id"]} in agents] for agents in found.values()]


def test_impact_lists_who_loses_gains_or_stops_being_ready_and_changes_nothing(api, catalog, model):
    none = {"mode": "NONE"}
    among = {
        "all": api.create(model=model),
        "needs": api.create(
            model=model, mcp={"required": ["many"]}, tools={"mode": "SELECTED", "presets": ["few"]}, skills=none
        ),
        "bare": api.create(model={"provider": unique("gone"), "id": "m"}, tools=none, skills=none, mcp=none),
    }
    both = ["all", "needs"]
    assert impact(api, "MCP_SERVER", "many", "DISABLE", among) == [both, ["needs"], []]
    assert impact(api, "PROGRAM", "refund", "DELETE", among) == [both, [], []]
    assert impact(api, "PROGRAM", "look_up", "RESTRICT", among) == [["all"], [], []]
    assert impact(api, "PROGRAM", "web_fetch", "ENABLE", among) == [[], [], ["all"]]
    assert impact(api, "SKILL", "vault", "UNRESTRICT", among) == [[], [], ["all"]]
    assert impact(api, "PRESET", "few", "DELETE", among) == [["needs"], [], []]
    assert impact(api, "MODEL", f"{model['provider']}:scripted", "DELETE", among) == [both, both, []]
    assert impact(api, "SECRET", f"provider.{model['provider']}", "DELETE", among) == [both, both, []]
    assert api.agent(among["needs"]["id"])["readiness"]["ready"]

    name = unique("new")
    added = api.ok("createSkill", "skill { usedBy { id } }", id=name, description="New", body="New")["skill"]["usedBy"]
    assert [label for label, agent in among.items() if {"id": agent["id"]} in added] == ["all"]
    api.ok("deleteSkill", id=name, expectedRevision=1)
