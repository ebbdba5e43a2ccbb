import time
from datetime import datetime, timedelta

import pytest
from sqlmodel import select

from retinue.agents.tables import Schedule
from retinue.core import clock
from retinue.jobs.durable import SWEEP_SECONDS
from tests.support.client import faults
from tests.support.documents import apply, document, done
from tests.support.imports import as_input
from tests.support.installation import eventually, unique
from tests.support.publishing import at, publish, publishable
from tests.support.work import (
    HOURLY,
    act,
    as_itself,
    assign,
    audited,
    duty,
    let_the_scheduler_pass,
    runs_of,
    set_due,
    task_now,
    task_when,
)


def ended(api, agent, count):
    return eventually(lambda: len(runs := runs_of(api, agent)) >= count and runs[-1]["status"] == "SUCCEEDED" and runs)


def next_tick(api, agent):
    return datetime.fromisoformat(duty(api, agent)["nextHeartbeatAt"])


@pytest.mark.postgres
def test_two_servers_run_each_tick_once_across_a_restart_and_downtime_leaves_no_pile(installation, model_server):
    first, second = installation.serve(), installation.serve()
    api = first.api
    model = api.add_provider(model_server)
    real = api.create(model=model, heartbeat={"enabled": True, "interval": "10s", "prompt": "Tick"})
    real_tick = next_tick(api, real)
    crowd = [api.create(model=model, heartbeat=HOURLY) for _ in range(3)]
    with installation.database() as database:
        for tick in (1, 2):
            set_due(database, crowd)
            with database.writing() as session:  # Both servers see them due, and wait for this lock to claim them.
                session.exec(select(Schedule).with_for_update()).all()
                time.sleep(2 * SWEEP_SECONDS)
            assert [len(ended(second.api, agent, tick)) for agent in crowd] == [tick] * len(crowd)
        first.kill()
        second.kill()
        set_due(database, crowd, ago=timedelta(days=3, minutes=30))
    api = installation.serve().api
    ended(api, real, 1)
    act(api, "pause", real)
    for agent in crowd:
        ended(api, agent, 3)
        assert timedelta(minutes=20) < next_tick(api, agent) - clock.now() < timedelta(minutes=30)
    time.sleep(SWEEP_SECONDS)  # A pile would show at the next look.
    assert [len(runs_of(api, agent)) for agent in crowd] == [3] * len(crowd)
    slots = [
        (datetime.fromisoformat(run["createdAt"]) - real_tick) // timedelta(seconds=10) for run in runs_of(api, real)
    ]
    assert slots == sorted(set(slots))
    assert slots[0] >= 0
    assert sum("Look around" in request.text for request in model_server.requests) == 3 * len(crowd)


def test_wake_ups_during_a_run_merge_into_one_that_resolves_afresh(api, model, model_server, shared):
    agent = api.create(model=model, heartbeat=HOURLY, systemPrompt="Old", skills={"mode": "NONE"})
    gate = model_server.hold()
    act(api, "wake", agent)
    eventually(lambda: model_server.requests)
    tasks = [assign(api, agent, "Count the crates"), assign(api, agent, "Weigh them")]
    with shared.database() as database:
        set_due(database, [agent], ago=timedelta(hours=5))
    act(api, "wake", agent)
    api.update(agent, systemPrompt="New")
    let_the_scheduler_pass(api, model)
    assert len(runs_of(api, agent)) == 1
    assert [task_now(api, task)["status"] for task in tasks] == ["QUEUED"] * 2

    gate.set()
    assert len({task_when(api, task, "SUCCEEDED")["runId"] for task in tasks}) == 1
    merged = "Look around\n\n{0}Count the crates\n\n{0}Weigh them".format("Task from admin (token tests):\n")
    assert [(run["startedBy"], run["message"]) for run in runs_of(api, agent)] == [
        ("Heartbeat", "Look around"),
        ("Heartbeat", merged),
    ]
    assert model_server.requests[-1].messages == [("system", "New"), ("user", merged)]
    assert next_tick(api, agent) > clock.now()


def test_the_schedule_follows_the_config_that_would_run(api, model):
    def hours():
        due = duty(api, agent)["nextHeartbeatAt"]
        return due and round((datetime.fromisoformat(due) - clock.now()) / timedelta(hours=1))

    agent = publishable(api, model)
    assert hours() is None
    assert faults(api.send("wakeAgent", id=agent["id"])) == [("NOT_READY", "heartbeat.enabled")]
    agent = api.update(agent, heartbeat=HOURLY)
    due = next_tick(api, agent)
    agent = api.update(agent, heartbeat={"prompt": "Other words"})
    assert (hours(), next_tick(api, agent)) == (1, due)
    done(apply(api, document("Agent", id=agent["id"], heartbeat={"interval": "2h"}), fileSet=unique("set")))
    assert hours() == 2
    api.ok("restoreRevision", **at(api.agent(agent["id"])), revision=2)
    assert hours() == 1

    agent = api.update(publish(api, api.agent(agent["id"])), heartbeat={"interval": "3h"})
    assert hours() == 1
    agent = api.update(publish(api, agent), heartbeat={"enabled": False})
    assert hours() == 3
    publish(api, agent)
    assert hours() is None
    api.ok("rollbackAgent", id=agent["id"], version=1, expectedVersion=3)
    assert (hours(), duty(api, agent)["schedule"]) == (1, "Every 1h")

    act(api, "pause", agent)
    task = assign(api, agent)
    assert {"Its schedule", "1 task"} <= set(api.agent(agent["id"], "deletion { owned }")["deletion"]["owned"])
    api.ok("deleteAgent", **at(agent))
    agent = api.ok("createAgent", "agent { id }", name="Again", id=agent["id"])["agent"]
    assert (hours(), duty(api, agent)["state"], task_now(api, task)) == (None, "ACTIVE", None)


def test_neither_a_copy_nor_an_import_begins_to_wake_by_itself(api, model):
    agent = api.create(model=model, heartbeat={"enabled": True, "cron": "0 9 29 2 *", "timezone": "Asia/Tokyo"})
    copy = api.ok("duplicateAgent", "agent { id }", id=agent["id"])["agent"]
    file = document("Agent", name=unique("Imported"), heartbeat=HOURLY).encode()
    (imported,) = api.ok("importFiles", "agentIds", files=as_input([("a.yaml", file)]))["agentIds"]
    states = [duty(api, made) for made in (copy, {"id": imported})]
    assert [(now["pauseCause"], now["nextHeartbeatAt"]) for now in states] == [("UNREVIEWED", None)] * 2
    assert "-02-29T00:00:00" in act(api, "resume", copy)["nextHeartbeatAt"]
    assert duty(api, copy)["schedule"] == "At 09:00 on February 29 (Asia/Tokyo)"


def test_an_agent_that_another_made_with_a_heartbeat_begins_paused(api, model):
    maker = api.create(model=model, heartbeat=HOURLY, permissions={"createAgents": True})
    made = as_itself(api, maker).ok("createAgent", "agent { id }", name="Aide", changes={"heartbeat": HOURLY})["agent"]
    assert duty(api, made)["pauseCause"] == "UNREVIEWED"


def stalled(api):
    return [agent["id"] for agent in api.query("{ stalledAgents { nodes { id } } }")["nodes"]]


def test_a_refused_wake_up_is_shown_and_its_task_waits_for_the_fix(api, model):
    agent = api.create(model={"provider": "gone", "id": "m"}, heartbeat=HOURLY)
    task = assign(api, agent)
    act(api, "wake", agent)
    eventually(lambda: next_tick(api, agent) > clock.now())
    problem = duty(api, agent)["problem"]
    assert (problem["code"], problem["path"], runs_of(api, agent)) == ("NOT_READY", "model", [])
    assert agent["id"] in stalled(api)
    assert f"{agent['name']}</bdi> could not be woken" in api.http.get("/inbox").text
    assert audited(api, agent).count("agent.wake_refused") == 1

    api.update(agent, model=model)
    task_when(api, task, "SUCCEEDED")
    assert (duty(api, agent)["problem"], agent["id"] in stalled(api)) == (None, False)


def test_at_its_ceiling_an_agent_pauses_and_the_inbox_says_so_until_there_is_room(api, model):
    agent = api.create(model=model, heartbeat=HOURLY, budget={"monthlyTokens": 18})
    waiting = api.http.get("/inbox/count").json()
    assert api.ask(agent)["status"] == "SUCCEEDED"
    paused = eventually(lambda: (now := duty(api, agent))["state"] == "PAUSED" and now)
    assert (paused["pauseCause"], paused["problem"]["path"]) == ("CEILING", "budget.monthly_tokens")
    assert f"{agent['name']}</bdi> is paused at its monthly ceiling" in api.http.get("/inbox").text
    assert api.http.get("/inbox/count").json() > waiting
    assert faults(api.send("resumeAgent", id=agent["id"])) == [("LIMIT_EXCEEDED", "budget.monthly_tokens")]

    task = assign(api, agent)
    api.update(agent, budget={"monthlyTokens": 1_000_000})
    task_when(api, task, "SUCCEEDED")
    assert (duty(api, agent)["state"], agent["id"] in stalled(api)) == ("ACTIVE", False)
    assert [action for action in audited(api, agent) if action != "agent.update"][-2:] == [
        "agent.pause",
        "agent.resume",
    ]


def test_a_pause_holds_unattended_work_and_a_termination_stops_everything(server, api, model, model_server):
    agent = api.create(model=model, heartbeat=HOURLY)
    editor, itself = server.user("editor"), as_itself(api, agent)
    gate = model_server.hold()
    begun = task_when(api, assign(api, agent), "RUNNING")
    eventually(lambda: model_server.requests)
    assert act(editor, "pause", agent)["nextHeartbeatAt"] is None
    held = assign(api, agent, "Later")
    gate.set()
    task_when(api, begun, "SUCCEEDED")
    let_the_scheduler_pass(api, model)
    assert (task_now(api, held)["status"], api.ask(agent)["status"]) == ("QUEUED", "SUCCEEDED")
    assert faults(itself.send("resumeAgent", id=agent["id"])) == [("FORBIDDEN", None)]

    model_server.hold()
    model_server.hold()
    assert act(editor, "resume", agent)["nextHeartbeatAt"]
    task_when(api, held, "RUNNING")
    chat, queued = api.start(agent), assign(api, agent, "Never")
    assert act(editor, "terminate", agent)["state"] == "TERMINATED"
    assert {api.run(chat)["status"], task_now(api, held)["status"], task_now(api, queued)["status"]} == {"CANCELLED"}
    assert itself.http.post("/graphql", json={"query": "{ __typename }"}).status_code == 401
    for refused in (
        api.send("startRun", agentId=agent["id"], message="Hi"),
        api.send("assignTask", agentId=agent["id"], text="Hi"),
        editor.send("pauseAgent", id=agent["id"]),
        editor.send("resumeAgent", id=agent["id"]),
    ):
        assert "is terminated" in refused["problems"][0]["message"]

    assert act(api, "resume", agent)["state"] == "ACTIVE"
    assert api.agent(agent["id"])["revision"] == 1
    actions = [action for action in audited(api, agent) if action.startswith("agent.")]
    assert actions == ["agent.create", "agent.pause", "agent.resume", "agent.terminate", "agent.resume"]
