"""An agent's schedule: when it wakes next, and whether it is paused or terminated. Lock the agent first.

Saving and publishing keep it true in their own transaction. `work/` wakes the agents that are due.
"""

from collections.abc import Sequence

from sqlalchemy import bindparam
from sqlmodel import col, select

from retinue.agents.heads import SavedAgent
from retinue.agents.spending import standings
from retinue.agents.tables import PauseCause, Schedule, ScheduleState
from retinue.agents.versions.versions import targeted_version
from retinue.audit.log import record_for_agent
from retinue.core import clock
from retinue.core.actor import Actor, Entry, entering
from retinue.core.db import Session
from retinue.core.problems import Code, Problem
from retinue.spec.config import AgentConfig

SCHEDULER = entering(Entry.HEARTBEAT, "scheduler", "Scheduler")

_FOLLOWED = ("heartbeat", "budget")
_STATE = select(Schedule.state).where(Schedule.agent_key == bindparam("key"))
_REFUSED_AT = select(Schedule.refused_at).where(Schedule.agent_key == bindparam("key"))
_TERMINATED = select(Schedule.agent_key).where(
    col(Schedule.agent_key).in_(bindparam("keys", expanding=True)), Schedule.state == ScheduleState.TERMINATED
)


def running_config(session: Session, agent: SavedAgent) -> AgentConfig:
    """Return the live version's config, or else the head's."""
    return (targeted_version(session, agent) or agent).stored.config


def schedule_of(session: Session, agent: SavedAgent) -> Schedule:
    return session.get(Schedule, agent.key) or Schedule(agent_key=agent.key)


def state_of(session: Session, agent: SavedAgent) -> ScheduleState:
    return ScheduleState(session.run(_STATE, key=agent.key).scalar() or ScheduleState.ACTIVE)


def schedules_of(session: Session, agent_keys: Sequence[int]) -> list[Schedule]:
    found = {
        schedule.agent_key: schedule
        for schedule in session.exec(select(Schedule).where(col(Schedule.agent_key).in_(agent_keys)))
    }
    return [found.get(key) or Schedule(agent_key=key) for key in agent_keys]


def lock_schedule(session: Session, agent: SavedAgent) -> Schedule:
    session.insert_new(Schedule(agent_key=agent.key))
    return session.get_one(Schedule, agent.key, with_for_update=True, populate_existing=True)


def reschedule(session: Session, agent: SavedAgent, schedule: Schedule) -> None:
    """Work out the due times after a change. A heartbeat that is the same as before keeps its due time."""
    heartbeat = running_config(session, agent).heartbeat
    now = clock.now()
    is_active = schedule.state == ScheduleState.ACTIVE
    timing = heartbeat.schedule if is_active else None
    if timing != schedule.schedule:
        schedule.schedule = timing
        schedule.due_at = heartbeat.next_after(now) if timing else None
    if schedule.tasks_at:
        schedule.tasks_at = now
    if schedule.refused_at and not (schedule.due_at or schedule.tasks_at):
        schedule.problem = None
        schedule.refused_at = None


def set_state(
    session: Session,
    actor: Actor,
    agent: SavedAgent,
    schedule: Schedule,
    state: ScheduleState,
    cause: PauseCause | None = None,
    problem: Problem | None = None,
) -> None:
    schedule.state = state
    schedule.pause_cause = cause
    schedule.changed_by = actor.label
    schedule.changed_at = clock.now()
    schedule.problem = problem.to_json() if problem else None
    schedule.refused_at = None
    reschedule(session, agent, schedule)


def follow_ceiling(session: Session, agent: SavedAgent, schedule: Schedule) -> None:
    """Pause an agent for as long as it is at a monthly ceiling. What a person has paused or terminated stays so."""
    problem = exhausted(session, agent)
    if problem and schedule.state == ScheduleState.ACTIVE:
        set_state(session, SCHEDULER, agent, schedule, ScheduleState.PAUSED, PauseCause.CEILING, problem)
        record_for_agent(
            session, SCHEDULER, agent.key, "agent.pause", agent.id, cause=PauseCause.CEILING, ceiling=problem.path
        )
    elif problem and schedule.pause_cause == PauseCause.CEILING:
        schedule.problem = problem.to_json()
    elif schedule.pause_cause == PauseCause.CEILING:
        set_state(session, SCHEDULER, agent, schedule, ScheduleState.ACTIVE)
        record_for_agent(session, SCHEDULER, agent.key, "agent.resume", agent.id, cause=PauseCause.CEILING)


def exhausted(session: Session, agent: SavedAgent) -> Problem | None:
    """Return the monthly ceiling that the agent is at now, if any."""
    return next((found for standing in standings(session, [agent.key]).values() for found in standing.reached), None)


def start_schedule(session: Session, actor: Actor, agent: SavedAgent, copied: bool) -> None:
    """Start a new agent's heartbeat. One that was copied, imported or made by an agent waits for a person."""
    if not agent.stored.fields.get("heartbeat", {}).get("enabled"):
        return
    schedule = lock_schedule(session, agent)
    if copied or actor.agent_key:
        set_state(session, actor, agent, schedule, ScheduleState.PAUSED, PauseCause.UNREVIEWED)
        record_for_agent(session, actor, agent.key, "agent.pause", agent.id, cause=PauseCause.UNREVIEWED)
    else:
        reschedule(session, agent, schedule)


def follow_change(session: Session, before: SavedAgent, after: SavedAgent) -> None:
    """Call this when the agent has got another head or another live version."""
    edited = any(before.stored.fields.get(name) != after.stored.fields.get(name) for name in _FOLLOWED)
    # Any change may be the fix that a refused task waits for.
    if edited or before.live_version != after.live_version or session.run(_REFUSED_AT, key=after.key).scalar():
        schedule = lock_schedule(session, after)
        reschedule(session, after, schedule)
        follow_ceiling(session, after, schedule)


def terminated(session: Session, agents: Sequence[SavedAgent]) -> dict[int, Problem]:
    """Return, by key, the blocker of each of these agents that is terminated."""
    ids = {agent.key: agent.id for agent in agents}
    keys = session.run(_TERMINATED, keys=list(ids)).scalars()
    message = 'The agent "{}" is terminated. Only an admin can resume it.'
    return {key: Problem(Code.NOT_READY, message.format(ids[key])) for key in keys}
