"""Pause, resume, terminate and wake. None of them is configuration, so none makes a revision."""

from sqlalchemy import update
from sqlmodel import col, select

from retinue.agents.access import keys
from retinue.agents.heads import Lock, SavedAgent, get_agent
from retinue.audit.log import record_for_agent
from retinue.auth.tables import KeyScope
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.problems import Code, Refused, refusal
from retinue.resolver.assessment import require_not_halted
from retinue.runtime.spending.ledger import exhausted
from retinue.runtime.start.accept import stop_run
from retinue.runtime.tables import Run
from retinue.work.schedules import IS_QUEUED, lock_duty, set_state
from retinue.work.tables import Duty, DutyState, PauseCause, Task


def pause_agent(session: Session, actor: Actor, agent_id: str) -> SavedAgent:
    agent, duty = _locked(session, actor, agent_id)
    require_not_halted(session, agent)
    if duty.pause_cause != PauseCause.PERSON:
        set_state(session, actor, agent, duty, DutyState.PAUSED, PauseCause.PERSON)
        record_for_agent(session, actor, agent.key, "agent.pause", agent.id, cause=PauseCause.PERSON)
    return agent


def resume_agent(session: Session, actor: Actor, agent_id: str) -> SavedAgent:
    agent, duty = _locked(session, actor, agent_id)
    if duty.state == DutyState.ACTIVE:
        return agent
    if not actor.may(Permission.ADMINISTER):
        require_not_halted(session, agent)
    ceiling = exhausted(session, agent)
    if ceiling and duty.pause_cause == PauseCause.CEILING:
        raise Refused(ceiling)
    record_for_agent(session, actor, agent.key, "agent.resume", agent.id, was=duty.state)
    if ceiling:
        set_state(session, actor, agent, duty, DutyState.PAUSED, PauseCause.CEILING, ceiling)
    else:
        set_state(session, actor, agent, duty, DutyState.ACTIVE)
    return agent


def terminate_agent(session: Session, actor: Actor, agent_id: str) -> SavedAgent:
    """The agent's lock keeps out any run that is being accepted meanwhile."""
    agent, duty = _locked(session, actor, agent_id)
    if duty.state == DutyState.TERMINATED:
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
    set_state(session, actor, agent, duty, DutyState.TERMINATED)
    record_for_agent(
        session, actor, agent.key, "agent.terminate", agent.id, runs=len(runs), tasks=tasks, keys=len(own_keys)
    )
    return agent


def wake_agent(session: Session, actor: Actor, agent_id: str) -> SavedAgent:
    """Brings the next heartbeat forward to now."""
    agent, duty = _locked(session, actor, agent_id)
    if duty.state != DutyState.ACTIVE:
        raise refusal(Code.NOT_READY, f'The agent "{agent.id}" is {duty.state}. Resume it first.')
    if duty.due_at is None:
        where = " in its live version" if agent.live_version else ""
        raise refusal(Code.NOT_READY, f'"{agent.id}" has no heartbeat{where}.', "heartbeat.enabled")
    duty.due_at = min(duty.due_at, clock.now())
    record_for_agent(session, actor, agent.key, "agent.wake", agent.id)
    return agent


def _locked(session: Session, actor: Actor, agent_id: str) -> tuple[SavedAgent, Duty]:
    actor.require(Permission.EDIT)
    agent = get_agent(session, actor, agent_id, Lock.CHANGE)
    return agent, lock_duty(session, agent)
