"""The limits that an agent can't get round by its permissions, by the agents that it makes, or outside its sandbox."""

from dataclasses import replace

import pytest

from retinue.catalog.current import current_catalog
from retinue.catalog.entries import ServerEntry
from retinue.resolver.access import Access, Exclusion
from retinue.spec.config import AgentConfig, parse_config
from tests.support.acting import key_of, try_create
from tests.support.client import data_of, faults, results
from tests.support.environments import add_profile, add_project
from tests.support.installation import eventually
from tests.support.work import act, duty, tasks_of

NEW_AGENT = {"name": "Scout", "description": "Looks.", "system_prompt": "Look."}
pytestmark = pytest.mark.own_catalog

FLAGS = {"createAgents": True, "createSkills": True, "assignTasks": True, "proposeSecrets": True}


def test_denies_binds_approvals_blocks_and_rates_hold_for_the_tools_of_permissions(api, agent, model, model_server):
    act(api, "pause", agent)
    tools = {
        "mode": "NONE",
        "disabled": ["propose_secret"],
        "resources": {
            "create_agent": {"permission": "always_ask"},
            "assign_task": {"bind": {"agent": {"const": agent["id"]}}},
        },
        "policies": [
            {"tools": ["create_skill"], "action": "BLOCK", "reason": "Not today."},
            {"tools": ["assign_*"], "action": "RATE_LIMIT", "rate": {"max": 1, "per": "1h"}},
        ],
    }
    boss = api.create(model=model, permissions=FLAGS, tools=tools)
    assert boss["readiness"] == {"ready": True, "blockers": [], "warnings": []}
    calls = [
        ("assign_task", {"agent": "general", "task": "Count."}),
        ("assign_task", {"task": "Count again."}),
        ("create_skill", {"name": "never", "description": "No.", "body": "No."}),
        ("propose_secret", {"secret": "never", "reason": "No."}),
        ("create_agent", NEW_AGENT | {"name": "Refused"}),
        ("create_agent", NEW_AGENT),
    ]
    model_server.reply("", calls=calls)
    run = api.ask(boss)
    assert (run["status"], run["pauses"][0]["tool"]) == ("PAUSED", "create_agent")
    run = api.answer(api.answer(run, approve=False))

    assigned, too_soon, blocked, denied, rejected, made = results(run)
    assert ([task["text"] for task in tasks_of(api, agent)], assigned[:8]) == (["Count."], "Assigned")
    assert (data_of(run, "tool_call")[0]["bound"], "1h" in too_soon) == (["agent"], True)
    assert (blocked, denied) == ("A policy blocks this call. Not today.", "You have no tool of that name.")
    assert rejected.startswith("The call was not made.")
    assert (made, api.agent(f"{boss['id']}-refused")) == (f"Created the agent {boss['id']}-scout.", None)
    assert "propose_secret" not in model_server.requests[0].tools


def test_a_rule_that_could_not_hold_is_a_blocker(api, model):
    tools = {
        "disabled": ["memory_remember"],
        "resources": {"assign_task": {"bind": {"agnet": {"const": "general"}}}},
        "policies": [{"tools": ["load_skill"], "action": "BLOCK"}],
    }
    paths = [path for _, path in faults(api.create(model=model, tools=tools)["readiness"]["blockers"])]
    assert paths == ["tools.resources.assign_task.bind.agnet", "tools.policies[0].tools", "tools.disabled"]


def test_a_projects_limit_and_a_callers_deny_hold_for_them_too(api, model, model_server, tmp_path):
    project, _ = add_project(api, tmp_path, deniedTools=["create_agent"])
    model_server.reply("", calls=[("create_agent", NEW_AGENT)])
    limited = api.ask(api.create(model=model, permissions=FLAGS, environment={"project": project}))
    assert results(limited) == ["The project does not allow it."]
    assert "create_agent" not in model_server.requests[0].tools

    tools = {"mode": "SELECTED", "allowed": ["delegate"], "disabled": ["create_*"]}
    model_server.call("delegate", agent=api.create(model=model, permissions=FLAGS)["id"], task="Make a scout.")
    model_server.reply("", calls=[("create_agent", NEW_AGENT)])
    (child,) = api.ask(api.create(model=model, permissions=FLAGS, tools=tools))["childIds"]
    assert results(api.run({"id": child})) == ['The run that delegated this one denies "create_agent".']


def test_a_family_spends_within_its_founders_ceiling(api, model):
    founder = api.create(model=model, permissions={"createAgents": True}, budget={"monthlyTokens": 1})
    made = try_create(key_of(api, founder), permissions={"createAgents": True})["agent"]
    sibling, below = try_create(key_of(api, founder), "Other")["agent"], try_create(key_of(api, made))["agent"]

    assert api.ask(below)["status"] == "SUCCEEDED"

    (problem,) = api.send("startRun", agentId=sibling["id"], message="Hi")["problems"]
    assert problem["message"].startswith(f'"{founder["id"]}" has reached its monthly ceiling')
    assert api.agent(sibling["id"])["readiness"]["blockers"] == [problem]
    eventually(lambda: duty(api, founder)["pauseCause"] == "CEILING")
    for agent in (below, sibling, made, founder):  # The Inbox would list them.
        api.ok("deleteAgent", id=agent["id"], expectedRevision=1)


def test_a_routes_sub_agent_is_charged_to_its_router(api, agent, model, model_server):
    router = api.create(model=model, routes={"desk": {"description": "The desk", "agent": agent["id"]}})
    model_server.call("forward_request")
    run = api.ask(router)

    assert run["childTokens"] > 0
    spent = api.agent(router["id"], "spending { tokens }")["spending"]["tokens"]
    assert int(spent) == run["inputTokens"] + run["outputTokens"] + run["childTokens"]


def test_low_trust_gets_nothing_that_its_sandbox_would_not_hold(api, shared, shop, model, model_server):
    project, _ = add_project(api, shared.outside)
    tools = {"mode": "SELECTED", "allowed": ["calculator", "look_up", "delegate"]}
    trusted = api.create(model=model, tools=tools)
    wary = api.create(
        model=model,
        tools=tools,
        permissions={"trust": "LOW_TRUST", "projects": [project]},
        environment={"project": project, "profile": add_profile(api)},
    )
    assert faults(wary["readiness"]["warnings"]) == [("FORBIDDEN", "tools.allowed")]
    model_server.reply("", calls=[("look_up", {"customer": "1"}), ("delegate", {"agent": trusted["id"], "task": "Go"})])

    assert results(api.ask(wary))[0] == "You have no tool of that name."
    assert [set(request.tools) for request in model_server.requests] == [{"calculator", "delegate"}] * 3

    verifying = api.update(wary, verifiers={"who": {"kind": "lookup", "tool": "look_up"}})
    assert ("FORBIDDEN", "verifiers.who.tool") in faults(verifying["readiness"]["blockers"])
    offline = api.update(verifying, tools={"mode": "ALL"}, verifiers={})
    online = api.update(offline, environment={"profile": add_profile(api, network=True)})
    with shared.database() as database, database.reading() as session:
        catalog = current_catalog(session)
    accesses = [Access(catalog, parse_config(AgentConfig, a["document"]), frozenset(), True) for a in (offline, online)]
    fetching = replace(catalog.tools["web_fetch"], enabled=True)
    assert [access.tool(fetching) for access in accesses] == [Exclusion.LOW_TRUST, None]
    assert accesses[1].server(ServerEntry(name="orders", revision=1)) is Exclusion.LOW_TRUST


def test_a_terminated_agent_is_not_ready_until_it_is_resumed(api, agent):
    act(api, "terminate", agent)
    (blocker,) = api.agent(agent["id"])["readiness"]["blockers"]
    assert "is terminated" in blocker["message"]
    assert "is terminated" in api.http.get(f"/agents/{agent['id']}/dialogs/readiness").text
    act(api, "resume", agent)
    assert api.agent(agent["id"])["readiness"]["ready"]
