"""What the lower packages ask of this one: at a save, a publish, a delete, a readiness check and a new run."""

from collections.abc import Sequence

from sqlalchemy import bindparam, delete, func
from sqlmodel import col, select

from retinue.agents import reporting
from retinue.agents.heads import SavedAgent
from retinue.agents.lifecycle import Footprint
from retinue.audit.log import record_for_agent
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.problems import Code, Problem
from retinue.core.wording import counted
from retinue.work.ceilings import follow_ceiling
from retinue.work.schedules import duty_of, lock_duty, reschedule, running_config, set_state
from retinue.work.tables import Duty, DutyState, PauseCause, Task

_FOLLOWED = ("heartbeat", "budget")
_REFUSED_AT = select(Duty.refused_at).where(Duty.agent_key == bindparam("key"))
_TERMINATED = select(Duty.agent_key).where(
    col(Duty.agent_key).in_(bindparam("keys", expanding=True)), Duty.state == DutyState.TERMINATED
)


def start_schedule(session: Session, actor: Actor, agent: SavedAgent, copied: bool) -> None:
    if not agent.stored.fields.get("heartbeat", {}).get("enabled"):
        return
    duty = lock_duty(session, agent)
    if copied or actor.agent_key:
        set_state(session, actor, agent, duty, DutyState.PAUSED, PauseCause.UNREVIEWED)
        record_for_agent(session, actor, agent.key, "agent.pause", agent.id, cause=PauseCause.UNREVIEWED)
    else:
        reschedule(session, agent, duty)


def follow_change(session: Session, before: SavedAgent, after: SavedAgent) -> None:
    edited = any(before.stored.fields.get(name) != after.stored.fields.get(name) for name in _FOLLOWED)
    # Any change may be the fix that a refused task waits for.
    if edited or before.live_version != after.live_version or session.run(_REFUSED_AT, key=after.key).scalar():
        duty = lock_duty(session, after)
        reschedule(session, after, duty)
        follow_ceiling(session, after, duty)


def work_footprint(session: Session, agent: SavedAgent) -> Footprint:
    tasks = session.exec(select(func.count()).where(Task.agent_key == agent.key)).one()
    reports = reporting.count_reports(session, agent.seen_by, agent.id)
    ended = [counted(tasks, "task")] if tasks else []
    duty = duty_of(session, agent)
    return Footprint(
        owned=[*(["Its schedule"] if running_config(session, agent).heartbeat.enabled else []), *ended],
        ended=ended,
        kept={"duty": duty.model_dump(mode="json", include={"state", "pause_cause", "changed_by", "changed_at"})},
        referenced=[f"{counted(reports, 'agent')} under it, where it will show as Missing"] if reports else [],
        removals=[delete(table).where(col(table.agent_key) == agent.key) for table in (Task, Duty)],
    )


def restore_duty(session: Session, actor: Actor, agent: SavedAgent, kept: Document) -> None:
    """An agent that was terminated or paused stays so. One with a schedule waits for a person to resume it."""
    was = Duty.model_validate(kept["duty"] | {"agent_key": agent.key})
    if was.state != DutyState.ACTIVE and was.pause_cause != PauseCause.CEILING:
        session.insert_new(was)
    elif running_config(session, agent).heartbeat.enabled:
        set_state(session, actor, agent, lock_duty(session, agent), DutyState.PAUSED, PauseCause.PERSON)
        record_for_agent(session, actor, agent.key, "agent.pause", agent.id, cause=PauseCause.PERSON)
    elif was.pause_cause:
        follow_ceiling(session, agent, lock_duty(session, agent))


def terminated(session: Session, agents: Sequence[SavedAgent]) -> dict[int, Problem]:
    ids = {agent.key: agent.id for agent in agents}
    keys = session.run(_TERMINATED, keys=list(ids)).scalars()
    message = 'The agent "{}" is terminated. Only an admin can resume it.'
    return {key: Problem(Code.NOT_READY, message.format(ids[key])) for key in keys}
