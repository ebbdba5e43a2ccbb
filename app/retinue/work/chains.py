"""Limits on the tasks that agents give: none leads to more authority, and none goes on for ever."""

from datetime import timedelta

from sqlmodel import select

from retinue.agents.access.permissions import acting_agent
from retinue.agents.heads import SavedAgent
from retinue.conversations.tables import Conversation
from retinue.core import clock
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.db.rates import use_rates
from retinue.core.problems import Code, refusal
from retinue.runtime.records import run_by_id
from retinue.runtime.tables import Run
from retinue.spec.units import DurationText, Rate
from retinue.work.schedules import duty_of, running_config

MAX_DEPTH = 5
RATE = Rate(max=60, per=DurationText("1h"))
# A key doesn't say which run it works for, and an adapter may use it after it has answered.
AFTERMATH = timedelta(minutes=10)


def next_depth(session: Session, actor: Actor) -> int:
    """The depth of the task that the agent is about to give. Refuses one that it may not give."""
    assigner = acting_agent(session, actor)
    configs = (assigner.stored.config, running_config(session, assigner))
    if any(config.permissions.is_low_trust for config in configs):
        raise refusal(Code.FORBIDDEN, "An agent with low trust may not assign tasks.")
    if actor.run_id and session.get_one(Conversation, run_by_id(session, actor.run_id).conversation_id).is_test:
        raise refusal(Code.FORBIDDEN, "A test run assigns no tasks.")
    depth = _depth_now(session, assigner, actor.run_id) + 1
    if depth > MAX_DEPTH:
        cause = f"Agents can pass work on {MAX_DEPTH} times in a row. Then a person or a heartbeat has to begin anew."
        raise refusal(Code.LIMIT_EXCEEDED, cause)
    use_rates(session, {f"tasks from {assigner.key}": RATE}, "An agent can assign {max} tasks in {per}.")
    return depth


def _depth_now(session: Session, agent: SavedAgent, run_id: str | None) -> int:
    duty = duty_of(session, agent)
    if run_id:
        return duty.depth if run_id == duty.run_id else 0
    woken = session.exec(select(Run).where(Run.id == duty.run_id)).first() if duty.depth else None
    is_recent = woken and (woken.finished_at is None or clock.now() - woken.finished_at < AFTERMATH)
    return duty.depth if is_recent else 0
