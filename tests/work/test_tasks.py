import asyncio
import json

import pytest

from retinue import wiring
from retinue.agents.heads import get_agent
from retinue.conversations.content import Content
from retinue.core import clock
from retinue.core.actor import Entry, as_agent, entering
from retinue.core.problems import Refused
from retinue.operations.retention.conversations import sweep_conversations
from retinue.resolver.resolution import Selection
from retinue.runtime.start.accept import RunRequest, accept_run
from retinue.work import tasks
from tests.support.adapters import shell, variables, with_adapter
from tests.support.client import Client, faults, results
from tests.support.installation import eventually
from tests.support.model_server import ANSWER
from tests.support.publishing import publish, publishable, save_suite
from tests.support.work import HOURLY, act, as_itself, assign, duty, task_now, task_when, tasks_of

MAY_ASSIGN = {"assignTasks": True}


def test_a_task_is_checked_assigned_once_and_ends_as_its_run_does(api, agent, model_server):
    assert faults(api.send("assignTask", agentId=agent["id"], text=" ")) == [("INVALID", "text")]
    assert faults(api.send("assignTask", agentId=agent["id"], text="x" * 50_001))[0][1] == "text"
    assert faults(api.send("assignTask", agentId="nobody-here", text="Hi")) == [("NOT_FOUND", None)]
    act(api, "pause", agent)
    task = assign(api, agent, idempotencyKey=agent["id"])
    assert assign(api, agent, idempotencyKey=agent["id"]) == task
    # Three of these fill a message.
    long = [assign(api, agent, letter * 50_000) for letter in "abcd"]
    model_server.reply("Twelve")
    model_server.reply("No", status=400)
    act(api, "resume", agent)
    assert task_when(api, long[-1], "FAILED")["problem"] == {"code": "UNAVAILABLE"}
    assert [task["output"] for task in tasks_of(api, agent)] == [*["Twelve"] * 4, None]
    query = "query($id: ID) { tasks(agentId: $id, status: FAILED) { nodes { id run { startedBy } } } }"
    failed = {"id": long[-1]["id"], "run": {"startedBy": "Task from admin (token tests)"}}
    assert api.query(query, id=agent["id"])["nodes"] == [failed]
    assert api.ok("cancelTask", "task { status }", id=task["id"])["task"]["status"] == "SUCCEEDED"


def test_a_task_goes_when_its_conversation_is_swept_and_the_agent_still_wakes(api, agent, shared):
    task = task_when(api, assign(api, agent), "SUCCEEDED")
    with shared.database() as database:
        with database.reading() as session:
            key = get_agent(session, wiring.operator(session), agent["id"]).key
        assert asyncio.run(sweep_conversations(database, key, clock.now(), False)) == 1
    assert (task_now(api, task), duty(api, agent)["lastRun"]) == (None, None)
    task_when(api, assign(api, agent), "SUCCEEDED")


def test_an_adapter_assigns_a_task_with_its_run_token(api, agent, tmp_path):
    script = shell("cat /proc/$$/environ > env; echo Begun; sleep 600")
    boss = with_adapter(api, script, environment={"cwd": str(tmp_path)}, permissions=MAY_ASSIGN)
    woken = task_when(api, assign(api, boss), "RUNNING")
    api.until({"id": woken["runId"]}, "text_delta")
    itself = Client(api.url, variables(tmp_path)["RETINUE_TOKEN"])
    task_when(api, assign(itself, agent), "SUCCEEDED")
    act(api, "terminate", boss)
    assert itself.http.post("/graphql", json={"query": "{ __typename }"}).status_code == 401


def test_cancelling_a_task_ends_its_run_and_queues_the_others_of_that_run_again(api, agent, model_server):
    act(api, "pause", agent)
    dropped, stopped, kept = (assign(api, agent, text) for text in ("Dropped", "Stopped", "Kept"))
    api.ok("cancelTask", id=dropped["id"])
    model_server.hold()
    act(api, "resume", agent)
    eventually(lambda: model_server.requests)
    stopped = api.ok("cancelTask", "task { status run { status } }", id=stopped["id"])["task"]
    assert stopped == {"status": "CANCELLED", "run": {"status": "CANCELLED"}}
    task_when(api, kept, "SUCCEEDED")
    sent = [[word for word in ("Dropped", "Stopped", "Kept") if word in r.text] for r in model_server.requests]
    assert sent == [["Stopped", "Kept"], ["Kept"]]


def test_tasks_are_not_queued_again_once_their_run_has_changed_something(api, model, model_server):
    agent, other = api.create(model=model, permissions=MAY_ASSIGN), api.create(model=model)
    for each in (agent, other):
        act(api, "pause", each)
    stopped, shared_task = (assign(api, agent, text) for text in ("Stopped", "Shared"))
    model_server.call("assign_task", agent=other["id"], task="Only once")
    model_server.hold()
    act(api, "resume", agent)
    eventually(lambda: len(model_server.requests) == 2)
    api.ok("cancelTask", id=stopped["id"])
    assert task_now(api, shared_task)["status"] == "CANCELLED"


def test_an_agent_assigns_by_key_or_tool_only_while_it_has_the_permission(api, model, model_server):
    worker = api.create(model=model, memory={"mode": "READ_WRITE"})
    boss = api.create(model=model, permissions=MAY_ASSIGN)
    as_boss, as_worker = as_itself(api, boss), as_itself(api, worker)
    assert faults(as_worker.send("assignTask", agentId=boss["id"], text="Hi")) == [("FORBIDDEN", None)]
    act(api, "pause", worker)
    private, given = assign(api, worker, "Private"), assign(as_boss, worker, "By key")
    assert [task["text"] for task in tasks_of(as_boss, worker)] == ["By key"]
    assert [task["text"] for task in tasks_of(as_worker, worker)] == ["Private", "By key"]
    assert faults(as_boss.send("cancelTask", id=private["id"])) == [("NOT_FOUND", None)]
    as_boss.ok("cancelTask", id=given["id"])
    api.ok("cancelTask", id=private["id"])

    model_server.call("assign_task", agent=worker["id"], task="By tool, MARK-boss")
    (said,) = results(api.ask(boss))
    task = tasks_of(api, worker)[-1]
    assert task["id"] in said
    model_server.call("memory_remember", text="MARK-boss")
    act(api, "resume", worker)
    run = api.run({"id": task_when(api, task, "SUCCEEDED")["runId"]})
    assert not results(run)[0].startswith("Remembered")
    assert ("user", f"Task from the agent {boss['id']}:\nBy tool, MARK-boss") in model_server.requests[-1].messages
    assert "assign_task" not in model_server.requests[-1].tools
    model_server.call("memory_remember", text="From a person")
    run = api.run({"id": task_when(api, assign(api, worker), "SUCCEEDED")["runId"]})
    assert results(run)[0].startswith("Remembered")
    model_server.call("list_tasks")
    listed = json.loads(results(api.ask(boss))[0])
    assert [(row["status"], row.get("output")) for row in listed] == [("succeeded", ANSWER), ("cancelled", None)]

    # A run that began with the tool loses it with the permission.
    seen = len(model_server.requests)
    gate = model_server.hold("One moment", calls=[("assign_task", {"agent": worker["id"], "task": "Late"})])
    run = api.start(boss)
    eventually(lambda: len(model_server.requests) > seen)
    api.update(boss, permissions={"assignTasks": False})
    gate.set()
    assert "may not assign tasks" in results(api.wait(run))[0]


def test_a_task_is_no_way_round_a_gate(api, model, model_server):
    worker = api.create(model=model)
    routes = {"work": {"agent": worker["id"], "task": "Work", "when": {"slot": "plan", "eq": "paid"}}}
    boss = api.create(model=model, permissions=MAY_ASSIGN, state={"plan": {"type": "string"}}, routes=routes)
    model_server.call("assign_task", agent=worker["id"], task="Round the gate")
    assert "only by its route" in results(api.ask(boss))[0]
    assert tasks_of(api, worker) == []


def test_two_agents_cannot_wake_each_other_for_ever(api, model, model_server):
    ping, pong = (api.create(model=model, permissions=MAY_ASSIGN) for _ in range(2))

    def next_reply(received):
        model_server.requests.append(received)
        role, text = received.messages[-1]
        if role == "user":
            model_server.call(
                "assign_task",
                agent=(pong if "ping!" in text else ping)["id"],
                task="pong!" if "ping!" in text else "ping!",
            )
        else:
            model_server.reply(text)
        return model_server.replies.popleft()

    def chain():
        return [*tasks_of(api, ping), *tasks_of(api, pong)]

    model_server.next_reply = next_reply
    assign(api, ping, "ping!")
    eventually(lambda: any("5 times in a row" in (task["output"] or "") for task in chain()))
    assert len(chain()) == 1 + tasks.MAX_DEPTH
    refused = as_itself(api, pong).send("assignTask", agentId=ping["id"], text="By key, then")
    assert faults(refused) == [("LIMIT_EXCEEDED", None)]


def test_a_test_suite_assigns_no_task(api, model, model_server):
    boss = api.create(model=model, permissions=MAY_ASSIGN)
    save_suite(api, boss, 0, ANSWER)
    model_server.call("assign_task", agent=boss["id"], task="From a test")
    api.ok("runSuite", agentId=boss["id"])
    eventually(lambda: len(model_server.requests) > 1)
    assert "A test run assigns no tasks" in model_server.requests[1].text
    assert tasks_of(api, boss) == []


def test_neither_a_child_run_nor_a_public_one_is_offered_the_tools(api, model, model_server, shared):
    boss = publish(api, publishable(api, model, permissions=MAY_ASSIGN))
    parent = publishable(api, model, tools={"mode": "SELECTED", "allowed": ["delegate"]})
    model_server.call("delegate", agent=boss["id"], task="Assign something")
    assert api.ask(parent)["childIds"]
    assert [set(request.tools) for request in model_server.requests] == [{"delegate"}, set(), {"delegate"}]

    runs = []
    with shared.database() as database, database.writing() as session:
        for entry in (Entry.WIDGET, Entry.HEARTBEAT):  # The server's sweep takes them up.
            request = RunRequest(Content.of(f"From {entry}"), Selection(boss["id"]))
            runs.append({"id": accept_run(session, entering(entry, "caller", "Caller"), request, None)[0].id})
    assert [api.wait(run)["status"] for run in runs] == ["SUCCEEDED"] * 2
    offered = {request.messages[-1][1]: set(request.tools) for request in model_server.requests[3:]}
    assert offered == {"From widget": set(), "From heartbeat": {"assign_task", "list_tasks"}}


def test_tasks_are_limited_by_the_hour_by_the_queue_and_by_trust(api, agent, shared):
    boss = api.create(permissions=MAY_ASSIGN)
    wary = api.create(permissions=MAY_ASSIGN | {"trust": "LOW_TRUST"})
    act(api, "pause", agent)
    with shared.database() as database, database.writing() as session:
        admin = wiring.operator(session)
        as_boss, as_wary = (as_agent(get_agent(session, admin, a["id"]).key, a["id"], "test") for a in (boss, wary))
        for actor, count, words in (
            (as_wary, 0, "low trust"),
            (entering(Entry.A2A, "caller", "Caller"), 0, "public entry"),
            (as_boss, 60, "60 tasks in 1h"),
            (admin, 40, "100 tasks queued"),
        ):
            for _ in range(count):
                tasks.assign_task(session, actor, agent["id"], "Again")
            with pytest.raises(Refused, match=words):
                tasks.assign_task(session, actor, agent["id"], "Once more")
        session.rollback()


def test_commands_assign_cancel_pause_resume_and_terminate(api, model, shared, server):
    agent = api.create(model=model, heartbeat=HOURLY)

    def cli(*arguments, **options):
        return shared.cli(*arguments, env={"RETINUE_URL": server.url, "RETINUE_TOKEN": api.token}, **options)

    assert cli("agents", "pause", agent["id"]) == f"{agent['id']} is paused.\nHeartbeat: Every 1h\n"
    dropped = assign(api, agent, "Dropped")
    assert cli("tasks", "cancel", dropped["id"]) == f"{dropped['id']}: cancelled\n"
    task = {"id": shared.cli("tasks", "assign", agent["id"], "-", input="From a pipe").strip()}
    assert task_now(api, task)["text"] == "From a pipe"
    assert "next at" in cli("agents", "resume", agent["id"])
    task_when(api, task, "SUCCEEDED")
    assert cli("tasks", "show", task["id"]) == f"{task['id']}: succeeded\n{ANSWER}\n"
    assert [line.split()[2] for line in cli("tasks", "list", agent["id"]).splitlines()[1:]] == [
        "succeeded",
        "cancelled",
    ]
    assert "is terminated" in cli("agents", "terminate", agent["id"], input="y\n")
    assert json.loads(cli("agents", "status", agent["id"], "--json"))["duty"]["state"] == "TERMINATED"
    assert "Resume it first" in cli("agents", "wake", agent["id"], status=1)
