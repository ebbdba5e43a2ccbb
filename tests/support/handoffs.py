"""An agent that asks staff, and visitors who take their time."""

from datetime import timedelta

from sqlmodel import select

from retinue.runtime.tables import Run
from retinue.serving.widget.tables import VisitorRow

HANDS_OFF = {
    "state": {"stuck": {"type": "boolean"}},
    "routes": {"staff": {"when": {"slot": "stuck", "eq": True}, "human": {}}},
}


def script_question(model_server, question="May they?"):
    model_server.reply("", calls=[("set_stuck", {"value": True}), ("request_human", {"question": question})])


def handoff_of(api, agent):
    """Return the id of the one pause that the agent has in the Inbox."""
    waiting = api.query("{ inbox(first: 200) { nodes { id agentId } } }")["nodes"]
    (pause,) = [each["id"] for each in waiting if each["agentId"] == agent["id"]]
    return pause


def let_pass(installation, agent, **length):
    """Make the agent's visitors, and the ends of their runs, that much older."""
    with installation.database() as database, database.writing() as session:
        for visitor in session.exec(select(VisitorRow).filter_by(agent_id=agent["id"])).all():
            visitor.created_at -= timedelta(**length)
            visitor.read_at = visitor.read_at and visitor.read_at - timedelta(**length)
            for run in session.exec(select(Run).filter_by(user_id=visitor.id)).all():
                run.finished_at = run.finished_at and run.finished_at - timedelta(**length)
