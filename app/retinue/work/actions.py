"""Pausing, resuming, terminating and waking an agent, and what deleting or restoring it does to its work.

None of this is configuration, so none of it makes a revision.
"""

from sqlalchemy import delete, func, update
from sqlmodel import col, select

from retinue.agents import reporting
from retinue.agents.access import keys
from retinue.agents.heads import Lock, SavedAgent, get_agent
from retinue.agents.lifecycle import Footprint
from retinue.agents.schedules import exhausted, follow_ceiling, lock_schedule, running_config, schedule_of, set_state
from retinue.agents.tables import PauseCause, Schedule, ScheduleState
from retinue.audit.log import record_for_agent
from retinue.auth.tables import KeyScope
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.problems import Code, Refused, refusal
from retinue.core.wording import counted
from retinue.resolver.assessment import require_not_halted
from retinue.runtime.start.accept import stop_run
from retinue.runtime.tables import Run
from retinue.work.tables import Task
from retinue.work.tasks import IS_QUEUED


def pause_agent(session: Session, actor: Actor, agent_id: str) -> SavedAgent:
    agent, schedule = _locked(session, actor, agent_id)
    require_not_halted(session, agent)
    if schedule.pause_cause != PauseCause.PERSON:
        set_state(session, actor, agent, schedule, ScheduleState.PAUSED, PauseCause.PERSON)
        record_for_agent(session, actor, agent.key, "agent.pause", agent.id, cause=PauseCause.PERSON)
    return agent


def resume_agent(session: Session, actor: Actor, agent_id: str) -> SavedAgent:
    agent, schedule = _locked(session, actor, agent_id)
    if schedule.state == ScheduleState.ACTIVE:
        return agent
    if not actor.may(Permission.ADMINISTER):
        require_not_halted(session, agent)
    ceiling = exhausted(session, agent)
    if ceiling and schedule.pause_cause == PauseCause.CEILING:
        raise Refused(ceiling)
    record_for_agent(session, actor, agent.key, "agent.resume", agent.id, was=schedule.state)
    if ceiling:
        set_state(session, actor, agent, schedule, ScheduleState.PAUSED, PauseCause.CEILING, ceiling)
    else:
        set_state(session, actor, agent, schedule, ScheduleState.ACTIVE)
    return agent


def terminate_agent(session: Session, actor: Actor, agent_id: str) -> SavedAgent:
    """The agent's lock keeps out any run that is being accepted meanwhile."""
    agent, schedule = _locked(session, actor, agent_id)
    if schedule.state == ScheduleState.TERMINATED:
        return agent
    queued = update(Task).where(col(Task.agent_key) == agent.key, IS_QUEUED)
    tasks = session.run(queued.values(cancelled_at=clock.now())).rowcount
    unfinished = select(Run.id).where(Run.agent_key == agent.key, col(Run.finished_at).is_(None))
    runs = session.exec(unfinished.order_by(col(Run.number))).all()
    for run_id in runs:
        stop_run(session, actor, run_id)
    own_keys = [key for key in keys.list_keys(session, actor, agent.id) if key.scope is KeyScope.AGENT]
    for key in own_keys:
        keys.revoke_key(session, actor, agent.id, key.id)
    schedule.tasks_at = None
    set_state(session, actor, agent, schedule, ScheduleState.TERMINATED)
    record_for_agent(
        session, actor, agent.key, "agent.terminate", agent.id, runs=len(runs), tasks=tasks, keys=len(own_keys)
    )
    return agent


def wake_agent(session: Session, actor: Actor, agent_id: str) -> SavedAgent:
    """Bring the next heartbeat forward to now."""
    agent, schedule = _locked(session, actor, agent_id)
    if schedule.state != ScheduleState.ACTIVE:
        raise refusal(Code.NOT_READY, f'The agent "{agent.id}" is {schedule.state}. Resume it first.')
    if schedule.due_at is None:
        where = " in its live version" if agent.live_version else ""
        raise refusal(Code.NOT_READY, f'"{agent.id}" has no heartbeat{where}.', "heartbeat.enabled")
    schedule.due_at = min(schedule.due_at, clock.now())
    record_for_agent(session, actor, agent.key, "agent.wake", agent.id)
    return agent


def work_footprint(session: Session, agent: SavedAgent) -> Footprint:
    tasks = session.exec(select(func.count()).where(Task.agent_key == agent.key)).one()
    reports = reporting.count_reports(session, agent.seen_by, agent.id)
    ended = [counted(tasks, "task")] if tasks else []
    schedule = schedule_of(session, agent)
    return Footprint(
        owned=[*(["Its schedule"] if running_config(session, agent).heartbeat.enabled else []), *ended],
        ended=ended,
        kept={"duty": schedule.model_dump(mode="json", include={"state", "pause_cause", "changed_by", "changed_at"})},
        referenced=[f"{counted(reports, 'agent')} under it, where it will show as Missing"] if reports else [],
        removals=[delete(table).where(col(table.agent_key) == agent.key) for table in (Task, Schedule)],
    )


def restore_schedule(session: Session, actor: Actor, agent: SavedAgent, kept: Document) -> None:
    """An agent that was terminated or paused stays so. One with a schedule waits for a person to resume it."""
    was = Schedule.model_validate(kept["duty"] | {"agent_key": agent.key})
    if was.state != ScheduleState.ACTIVE and was.pause_cause != PauseCause.CEILING:
        session.insert_new(was)
    elif running_config(session, agent).heartbeat.enabled:
        set_state(session, actor, agent, lock_schedule(session, agent), ScheduleState.PAUSED, PauseCause.PERSON)
        record_for_agent(session, actor, agent.key, "agent.pause", agent.id, cause=PauseCause.PERSON)
    elif was.pause_cause:
        follow_ceiling(session, agent, lock_schedule(session, agent))


def _locked(session: Session, actor: Actor, agent_id: str) -> tuple[SavedAgent, Schedule]:
    actor.require(Permission.EDIT)
    agent = get_agent(session, actor, agent_id, Lock.CHANGE)
    return agent, lock_schedule(session, agent)
