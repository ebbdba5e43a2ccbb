"""Tasks that were cancelled before a run took them. No conversation takes them along when it is swept."""

from datetime import timedelta

from sqlalchemy import delete
from sqlmodel import col, select

from retinue.agents.retention import GOVERNING, policy_in
from retinue.agents.tables import AgentRow
from retinue.core import clock
from retinue.core.db import Session
from retinue.work.tables import Task

_NEVER_RUN = col(Task.run_id).is_(None), col(Task.cancelled_at).is_not(None)


def forget_cancelled_tasks(session: Session) -> None:
    for agent in session.run(GOVERNING.where(col(AgentRow.key).in_(select(Task.agent_key).where(*_NEVER_RUN)))).all():
        is_old = col(Task.cancelled_at) < clock.now() - timedelta(days=policy_in(agent).retention_days)
        session.run(delete(Task).where(col(Task.agent_key) == agent.key, *_NEVER_RUN, is_old))
