"""What an endpoint has lately taken and sent, and forgetting it."""

from datetime import timedelta

from sqlalchemy import delete, or_
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.db import Session
from retinue.core.tables import RateUse
from retinue.serving.channels.tables import ChannelReplyState, Endpoint, Inbound, LinkCode, Reply

KEPT = timedelta(days=7)  # Longer than Slack and Telegram go on redelivering.
SHOWN = 20


def recent_messages(session: Session, endpoint: Endpoint) -> list[Inbound]:
    own = select(Inbound).where(Inbound.endpoint_key == endpoint.key)
    return list(session.exec(own.order_by(col(Inbound.number).desc()).limit(SHOWN)))


def undelivered_replies(session: Session, endpoint: Endpoint) -> list[Reply]:
    own = select(Reply).where(Reply.endpoint_key == endpoint.key, Reply.state != ChannelReplyState.DELIVERED)
    return list(session.exec(own.order_by(col(Reply.number).desc()).limit(SHOWN)))


def forget_old(session: Session) -> None:
    """An open message stays, since a handoff may take longer."""
    now = clock.now()
    session.run(delete(Inbound).where(col(Inbound.created_at) < now - KEPT, col(Inbound.outcome).is_not(None)))
    is_done = or_(col(Reply.state) == ChannelReplyState.DELIVERED, col(Reply.created_at) < now - KEPT)
    session.run(delete(Reply).where(is_done))
    session.run(delete(LinkCode).where(col(LinkCode.expires_at) <= now))
    session.run(delete(RateUse).where(col(RateUse.counter).startswith("channel told "), col(RateUse.expires_at) <= now))
