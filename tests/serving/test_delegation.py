"""Whom a run reaches when no user began it."""

import json

import pytest

from tests.support import programs, work
from tests.support.client import faults, results
from tests.support.publishing import publish, publishable, try_publish
from tests.support.visitors import Visitor, embedded

pytestmark = pytest.mark.own_catalog

SOURCE = """
from retinue import agent, llm, program

@program(risk="read")
def consult(who: str) -> str:
    return llm("My own") + agent("Theirs", agent_id=who)
"""


def delegating(*agents, allowed=("delegate", "list_agents")):
    return {"mode": "SELECTED", "allowed": list(allowed), "agents": [agent["id"] for agent in agents]}


@pytest.mark.parametrize("entry", ["widget", "task"])
def test_it_reaches_only_the_agents_that_its_version_names(shared, api, model, model_server, entry):
    named, payroll = (publish(api, publishable(api, model)) for _ in range(2))
    front, key = embedded(api, model, tools=delegating(named))
    api.update(front, tools=delegating(named, payroll))  # The head has no say.
    asked = [("delegate", {"agent": name, "task": "Tell"}) for name in (payroll["id"], "nobody", named["id"])]
    model_server.reply("", calls=[("list_agents", {}), *asked])
    if entry == "widget":
        run = api.run(Visitor(shared.servers[0], key).ask())
    else:
        run = api.run({"id": work.task_when(api, work.assign(api, front), "SUCCEEDED")["runId"]})

    listed, existing, absent, _ = results(run)
    assert [agent["id"] for agent in json.loads(listed)["agents"]] == [named["id"]]
    assert existing.replace(payroll["id"], "nobody") == absent
    assert [api.run({"id": child})["agentId"] for child in run["childIds"]] == [named["id"]]


def test_the_same_holds_for_a_programs_code(shared, api, model, model_server):
    programs.save(api, "consulting", SOURCE)
    named, payroll = (publish(api, publishable(api, model)) for _ in range(2))
    front, key = embedded(api, model, tools=delegating(named, allowed=["consult"]))
    model_server.reply("", calls=[("consult", {"who": agent["id"]}) for agent in (payroll, named)])
    run = api.run(Visitor(shared.servers[0], key).ask())
    assert [api.run({"id": child})["agentId"] for child in run["childIds"]] == [front["id"], front["id"], named["id"]]


def test_readiness_asks_for_the_names_and_checks_them(api, model):
    front = publish(api, publishable(api, model, tools=delegating()))
    assert faults(front["readiness"]["warnings"]) == [("NOT_READY", "tools.agents")]
    front = api.update(front, tools=delegating({"id": "nobody"}))
    assert faults(try_publish(api, front)) == [("NOT_READY", "tools.agents")]
    helper = publishable(api, model)
    assert publish(api, api.update(front, tools=delegating(helper)))["readiness"]["warnings"] == []
    assert helper["id"] in api.http.get(f"/agents/{front['id']}/picker?field=tools.agents&search={helper['id']}").text
