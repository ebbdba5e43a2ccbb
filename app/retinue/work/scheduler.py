"""What each server does every second. All of them may do it at once, and none is in charge.

DBOS runs the wake-ups, but its own schedules are not used: every server would poll them all and hold them in memory,
and each tick would be a workflow, even one that merges. An indexed due time costs nothing until it comes.
"""

import logging
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from functools import partial

from sqlmodel import select

from retinue.agents.heads import Lock, SavedAgent, find_agent
from retinue.agents.tables import AgentRow
from retinue.core.db import Database, Session
from retinue.core.problems import Outage
from retinue.core.repeating import repeating
from retinue.runtime.start.accept import Launcher
from retinue.work.ceilings import CeilingWatch, follow_ceiling
from retinue.work.firing import due_agents, fire
from retinue.work.schedules import SCHEDULER, lock_duty
from retinue.work.tables import Duty

POLL_SECONDS = 1
BATCH = 50  # So that a server that starts with thousands overdue still answers requests.

Work = Callable[[Session, SavedAgent, Duty], None]

log = logging.getLogger(__name__)


def scheduling(database: Database, launcher: Launcher) -> AbstractAsyncContextManager[None]:
    watch = CeilingWatch()

    async def for_each(keys: list[int], work: Work) -> None:
        for key in keys:
            try:
                await database.write(_locked, key, work)
            except Outage:
                raise  # The others would fare no better.
            except Exception:
                log.exception("The scheduler failed on one agent, and goes on with the others")

    async def poll() -> None:
        await for_each(list(await database.read(due_agents, BATCH)), partial(fire, launcher=launcher))
        await for_each(await database.read(watch.crossed), follow_ceiling)

    return repeating(POLL_SECONDS, poll)


def _locked(session: Session, key: int, work: Work) -> None:
    agent_id = session.exec(select(AgentRow.id).where(AgentRow.key == key)).one()
    agent = find_agent(session, SCHEDULER, agent_id, Lock.KEEP)
    if agent and agent.key == key:
        work(session, agent, lock_duty(session, agent))
