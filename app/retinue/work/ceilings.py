"""An agent is paused for as long as it is at a monthly ceiling. The ledger is what refuses its runs."""

from sqlalchemy import func
from sqlmodel import col, select

from retinue.agents.access.makers import known_makers, line_of
from retinue.agents.heads import SavedAgent
from retinue.agents.spending import standings
from retinue.audit.log import record_for_agent
from retinue.catalog.current import current_catalog
from retinue.core.db import Session
from retinue.runtime.spending.ledger import exhausted
from retinue.runtime.tables import Run
from retinue.work.schedules import SCHEDULER, duties_of, set_state
from retinue.work.tables import Duty, DutyState, PauseCause

LOOK_BACK = 1_000  # Runs, when a server starts: a command may have spent while none was up.
BATCH = 500

_RUNNING = select(Run.agent_key).where(col(Run.finished_at).is_(None))
_PAUSED = select(Duty.agent_key).where(Duty.pause_cause == PauseCause.CEILING)
_NEWEST = select(func.coalesce(func.max(Run.number), 0)).scalar_subquery()
_GLANCE = select(_NEWEST, _RUNNING.exists() | _PAUSED.exists())


def follow_ceiling(session: Session, agent: SavedAgent, duty: Duty) -> None:
    """What a person has paused or terminated stays as it is."""
    problem = exhausted(session, agent)
    if problem and duty.state == DutyState.ACTIVE:
        set_state(session, SCHEDULER, agent, duty, DutyState.PAUSED, PauseCause.CEILING, problem)
        record_for_agent(
            session, SCHEDULER, agent.key, "agent.pause", agent.id, cause=PauseCause.CEILING, ceiling=problem.path
        )
    elif problem and duty.pause_cause == PauseCause.CEILING:
        duty.problem = problem.to_json()
    elif duty.pause_cause == PauseCause.CEILING:
        set_state(session, SCHEDULER, agent, duty, DutyState.ACTIVE)
        record_for_agent(session, SCHEDULER, agent.key, "agent.resume", agent.id, cause=PauseCause.CEILING)


class CeilingWatch:
    """Looks only at agents that have run lately, their makers, and the paused. What it misses, a wake-up finds."""

    def __init__(self) -> None:
        self._newest: int | None = None
        self._running: set[int] = set()

    def crossed(self, session: Session) -> list[int]:
        """The keys of the agents that are on the wrong side of their ceilings."""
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
        newly = duties_of(session, sorted(full - paused)) if full - paused else []
        return [*(duty.agent_key for duty in newly if duty.state == DutyState.ACTIVE), *(paused - full)]
