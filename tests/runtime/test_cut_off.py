"""An answer that the provider cut off looks whole to no model and no person who reads it later."""

import json

import pytest

from retinue.runtime.events import CUT_OFF
from tests.support import programs
from tests.support.client import results
from tests.support.work import task_when

pytestmark = pytest.mark.own_catalog

HALF = "Your refund is 5"
SOURCE = """
from retinue import llm, program

@program(risk="read")
def sum_up() -> str:
    return llm("Sum up")
"""


def test_the_next_turn_is_told(api, agent, model_server):
    model_server.reply(HALF, finish="length")
    run = api.ask(agent)
    api.ask(agent, "Go on", conversationId=run["conversationId"])
    assert ("assistant", f"{HALF}\n\n({CUT_OFF})") in model_server.requests[-1].messages


def test_the_result_of_a_program_that_used_it_says_so(api, agent, model_server):
    assert programs.save(api, "summing", SOURCE)["error"] is None
    model_server.call("sum_up")
    model_server.reply(HALF, finish="length")
    model_server.call("sum_up")
    model_server.reply("Whole")
    cut, whole = results(api.ask(agent))
    assert (cut.startswith(HALF), "cut off" in cut, whole) == (True, True, "Whole")


def test_a_task_says_so(api, agent, model, model_server):
    boss = api.create(model=model, permissions={"assignTasks": True})
    api.ok("pauseAgent", id=agent["id"])
    model_server.call("assign_task", agent=agent["id"], task="Work it out")
    api.ask(boss)
    model_server.reply(HALF, finish="length")
    api.ok("resumeAgent", id=agent["id"])
    query = "query($id: ID) { tasks(agentId: $id) { nodes { id truncated } } }"
    task_when(api, api.query(query, id=agent["id"])["nodes"][0], "SUCCEEDED")
    assert api.query(query, id=agent["id"])["nodes"][0]["truncated"] is True
    assert "Cut off" in api.http.get(f"/agents/{agent['id']}/work").text
    model_server.call("list_tasks")
    assert json.loads(results(api.ask(boss))[0])[0]["truncated"] == CUT_OFF
