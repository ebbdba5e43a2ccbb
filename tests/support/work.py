"""Heartbeats and tasks, as tests ask about them."""

from datetime import timedelta

from sqlalchemy import update
from sqlmodel import col, select

from retinue.agents.tables import AgentRow, Schedule
from retinue.core import clock
from tests.support.client import Client
from tests.support.installation import eventually, unique

DUTY = "state pauseCause schedule nextHeartbeatAt problem { code path message } lastRun { id status }"
TASK = "id agentId text assignedBy status runId output problem { code }"
HOURLY = {"enabled": True, "interval": "1h", "prompt": "Look around"}


def duty(api, agent):
    return api.agent(agent["id"], f"duty {{ {DUTY} }}")["duty"]


def act(api, action, agent):
    return api.ok(f"{action}Agent", f"agent {{ duty {{ {DUTY} }} }}", id=agent["id"])["agent"]["duty"]


def assign(api, agent, text="Count the crates", **fields):
    return api.ok("assignTask", f"task {{ {TASK} }}", agentId=agent["id"], text=text, **fields)["task"]


def task_now(api, task):
    return api.query(f"query($id: ID!) {{ task(id: $id) {{ {TASK} }} }}", id=task["id"])


def task_when(api, task, status):
    return eventually(lambda: (now := task_now(api, task))["status"] == status and now)


def tasks_of(api, agent):
    """Oldest first."""
    return api.query(f"query($id: ID) {{ tasks(agentId: $id) {{ nodes {{ {TASK} }} }} }}", id=agent["id"])["nodes"][
        ::-1
    ]


def runs_of(api, agent):
    """Oldest first."""
    query = "query($id: ID) { runs(agentId: $id) { nodes { id status message startedBy createdAt } } }"
    return api.query(query, id=agent["id"])["nodes"][::-1]


def as_itself(api, agent):
    return Client(
        api.url, api.ok("createApiKey", "token", agentId=agent["id"], name=unique("k"), scope="AGENT")["token"]
    )


def set_due(database, agents, ago=timedelta(0)):
    """As if their next heartbeats had been due that long ago."""
    keys = select(AgentRow.key).where(col(AgentRow.id).in_([agent["id"] for agent in agents]))
    with database.writing() as session:
        session.run(update(Schedule).where(col(Schedule.agent_key).in_(keys)).values(due_at=clock.now() - ago))


def audited(api, agent):
    """What was done to it, oldest first."""
    entries = api.query("{ auditLog(first: 200) { nodes { action target } } }")["nodes"]
    return [entry["action"] for entry in entries[::-1] if entry["target"] == agent["id"]]


def let_the_scheduler_pass(api, model):
    """Whatever was due before this call has been taken when it returns."""
    task_when(api, assign(api, api.create(model=model), "Marker"), "SUCCEEDED")
