"""Reading and locking an agent's duty, and keeping its due times true. Lock the agent first."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam, func
from sqlmodel import col, select

from retinue.agents.heads import SavedAgent, agents_by_key
from retinue.agents.versions.versions import targeted_version
from retinue.auth.share_rule import permitted
from retinue.core import clock
from retinue.core.actor import Actor, Entry, Permission, entering
from retinue.core.db import Session
from retinue.core.db.paging import MAX_INT, Page, Window
from retinue.core.problems import Problem
from retinue.spec.config import AgentConfig
from retinue.work.tables import Duty, DutyState, PauseCause, Task

SCHEDULER = entering(Entry.HEARTBEAT, "scheduler", "Scheduler")
IS_QUEUED = col(Task.run_id).is_(None) & col(Task.cancelled_at).is_(None)
_STATE = select(Duty.state).where(Duty.agent_key == bindparam("key"))
_STALLED = (col(Duty.pause_cause) == PauseCause.CEILING) | col(Duty.refused_at).is_not(None)


@dataclass(frozen=True)
class Stall:
    agent: SavedAgent
    duty: Duty
    problem: Problem


def running_config(session: Session, agent: SavedAgent) -> AgentConfig:
    """The live version's, else the head's."""
    return (targeted_version(session, agent) or agent).stored.config


def duty_of(session: Session, agent: SavedAgent) -> Duty:
    return session.get(Duty, agent.key) or Duty(agent_key=agent.key)


def state_of(session: Session, agent: SavedAgent) -> DutyState:
    return DutyState(session.run(_STATE, key=agent.key).scalar() or DutyState.ACTIVE)


def duties_of(session: Session, agent_keys: Sequence[int]) -> list[Duty]:
    found = {duty.agent_key: duty for duty in session.exec(select(Duty).where(col(Duty.agent_key).in_(agent_keys)))}
    return [found.get(key) or Duty(agent_key=key) for key in agent_keys]


def lock_duty(session: Session, agent: SavedAgent) -> Duty:
    session.insert_new(Duty(agent_key=agent.key))
    return session.get_one(Duty, agent.key, with_for_update=True, populate_existing=True)


def count_queued(session: Session, agent_key: int) -> int:
    return session.exec(select(func.count()).where(Task.agent_key == agent_key, IS_QUEUED)).one()


def reschedule(session: Session, agent: SavedAgent, duty: Duty) -> None:
    """After any change to the config, the state or the queue. A schedule that is the same keeps its due time."""
    heartbeat = running_config(session, agent).heartbeat
    now = clock.now()
    is_active = duty.state == DutyState.ACTIVE
    schedule = heartbeat.schedule if is_active else None
    if schedule != duty.schedule:
        duty.schedule = schedule
        duty.due_at = heartbeat.next_after(now) if schedule else None
    duty.tasks_at = now if is_active and count_queued(session, agent.key) else None
    if duty.refused_at and not (duty.due_at or duty.tasks_at):
        duty.problem = duty.refused_at = None


def set_state(
    session: Session,
    actor: Actor,
    agent: SavedAgent,
    duty: Duty,
    state: DutyState,
    cause: PauseCause | None = None,
    problem: Problem | None = None,
) -> None:
    duty.state = state
    duty.pause_cause = cause
    duty.changed_by = actor.label
    duty.changed_at = clock.now()
    duty.problem = problem.to_json() if problem else None
    duty.refused_at = None
    reschedule(session, agent, duty)


def stalls(session: Session, actor: Actor, window: Window) -> Page[Stall]:
    """The agents that are at a ceiling, or whose latest wake-up was refused. The newest agent first."""
    actor.require(Permission.READ)
    query = select(Duty).where(_STALLED, Duty.agent_key < window.start(MAX_INT)[0]).order_by(col(Duty.agent_key).desc())
    duties = session.exec(query.where(permitted(actor, Duty.agent_key)).limit(window.limit)).all()
    agents = agents_by_key(session, actor, [duty.agent_key for duty in duties])
    found = [Stall(a, d, Problem.from_json(d.problem)) for a, d in zip(agents, duties, strict=True) if a and d.problem]
    return window.page(found, lambda stall: (stall.agent.key,))


def count_stalls(session: Session, actor: Actor) -> int:
    actor.require(Permission.READ)
    return session.exec(select(func.count()).select_from(Duty).where(_STALLED, permitted(actor, Duty.agent_key))).one()
