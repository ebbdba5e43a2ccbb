"""Noticing that an agent has reached a monthly ceiling, or is under it again. The ledger is what refuses its runs."""

from sqlalchemy import func
from sqlmodel import col, select

from retinue.agents.access.makers import known_makers, line_of
from retinue.agents.schedules import schedules_of
from retinue.agents.spending import standings
from retinue.agents.tables import PauseCause, Schedule, ScheduleState
from retinue.catalog.current import current_catalog
from retinue.core.db import Session
from retinue.runtime.tables import Run

LOOK_BACK = 1_000  # Runs, when a server starts: a command may have spent while none was up.
BATCH = 500

_RUNNING = select(Run.agent_key).where(col(Run.finished_at).is_(None))
_PAUSED = select(Schedule.agent_key).where(Schedule.pause_cause == PauseCause.CEILING)
_NEWEST = select(func.coalesce(func.max(Run.number), 0)).scalar_subquery()
_GLANCE = select(_NEWEST, _RUNNING.exists() | _PAUSED.exists())


class CeilingWatch:
    """It looks only at agents that have run lately, their makers, and the paused. A wake-up finds the rest."""

    def __init__(self) -> None:
        self._newest: int | None = None
        self._running: set[int] = set()

    def crossed(self, session: Session) -> list[int]:
        """Return the keys of the agents that are on the wrong side of their ceilings."""
        newest, is_anyone_watched = session.run(_GLANCE).one()
        if newest == self._newest and not (is_anyone_watched or self._running):
            return []
        since = newest - LOOK_BACK if self._newest is None else self._newest
        # With DISTINCT, the database would go through the index of all runs by agent.
        running = set(filter(None, session.exec(_RUNNING)))
        begun = set(filter(None, session.exec(select(Run.agent_key).where(Run.number > since))))
        paused = set(session.exec(_PAUSED))
        spending = self._running | running | begun
        makers = known_makers(session, current_catalog(session)) if spending else {}
        watched = sorted(paused.union(spending, *(line_of(makers, key) for key in spending)))
        self._newest = newest
        self._running = running
        full = {
            key
            for start in range(0, len(watched), BATCH)
            for key, standing in standings(session, watched[start : start + BATCH]).items()
            if standing.reached
        }
        newly = schedules_of(session, sorted(full - paused)) if full - paused else []
        return [*(schedule.agent_key for schedule in newly if schedule.state == ScheduleState.ACTIVE), *(paused - full)]
