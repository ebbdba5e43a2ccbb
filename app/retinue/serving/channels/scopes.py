"""Which conversation a message belongs to."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from sqlmodel import col, select

from retinue.conversations.tables import Conversation
from retinue.core.data.canonical import canonical, text_hash
from retinue.core.db import Session
from retinue.runtime.tables import Run
from retinue.serving.callers import Published
from retinue.serving.channels.tables import Inbound
from retinue.spec.context import ContextPolicy, SessionScope
from retinue.spec.units import length_of


def owner_of(published: Published, message: Inbound, user_id: str | None) -> tuple[str, bool]:
    """Return who owns the message's conversations, and whether that is several people.

    No room shares a conversation with a direct message.
    """
    scope = published.config.context.session_scope
    thread = message.thread if scope is SessionScope.PER_THREAD else None
    is_main = message.is_direct and scope is SessionScope.MAIN
    parts: list[str | None]
    if not message.is_direct:
        parts = ["room", message.endpoint_key, message.room_id, thread]
    elif is_main:
        parts = ["main"]
    elif scope is SessionScope.PER_PEER and user_id:
        parts = ["user", user_id]
    else:
        parts = ["person", message.endpoint_key, message.person_id, thread]
    return f"channel_{text_hash(canonical([published.agent.key, *parts]))[-32:]}", is_main or not message.is_direct


def run_to_follow(session: Session, published: Published, message: Inbound) -> Run | None:
    """Return the last run of the conversation that the message goes on with, or None if it begins one."""
    owned = select(Conversation.last_run).filter_by(
        user_id=message.owner_id, agent_key=published.agent.key, delegated=False
    )
    number = session.exec(owned.order_by(col(Conversation.last_run).desc()).limit(1)).first()
    run = session.get(Run, number) if number else None
    is_over = run and has_lapsed(published.config.context, run.finished_at or run.created_at, message.created_at)
    return None if is_over else run


def has_lapsed(policy: ContextPolicy, last: datetime, now: datetime) -> bool:
    if now - last >= length_of(policy.idle_reset):
        return True
    if policy.daily_reset is None:
        return False
    zone = ZoneInfo(policy.timezone)
    at = time.fromisoformat(policy.daily_reset)
    days = (now.astimezone(zone).date() - timedelta(days=back) for back in (0, 1))
    return any(last < datetime.combine(day, at, zone).astimezone(UTC) <= now for day in days)
