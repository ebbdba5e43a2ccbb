"""What an endpoint has lately taken and sent, what failed to arrive, and forgetting it."""

from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, exists, func, or_, update
from sqlmodel import col, select

from retinue.agents.tables import AgentRow
from retinue.audit.log import record_for_agent
from retinue.auth.share_rule import permitted
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.db.paging import Page, Window
from retinue.core.db.tables import RateUse
from retinue.core.problems import Code, refusal
from retinue.serving.channels.endpoints import changing, get_endpoint
from retinue.serving.channels.replies import REPLIES
from retinue.serving.channels.tables import ChannelReplyState, ChannelState, Endpoint, Inbound, LinkCode, Reply

KEPT = timedelta(days=7)  # Longer than Slack and Telegram go on redelivering.
SHOWN = 20
UNDELIVERED = "Undelivered."
_NOT_YET = "Not delivered yet."
_FAILED = col(Reply.state) == ChannelReplyState.FAILED
# A reply with no run only says why there is no answer, such as to a stranger.
_IS_LOST_ANSWER = _FAILED & col(Reply.run_id).is_not(None)


@dataclass(frozen=True)
class FailedChannel:
    """An item of the Inbox: a channel that has failed, or that has answers which it could not deliver."""

    agent_id: str
    channel: Endpoint
    undelivered: int


def recent_messages(session: Session, endpoint: Endpoint) -> list[Inbound]:
    """Return copies of the latest messages. Where an answer has not arrived, the outcome says that instead."""
    own = select(Inbound).where(Inbound.endpoint_key == endpoint.key)
    messages = session.exec(own.order_by(col(Inbound.number).desc()).limit(SHOWN)).all()
    ended = [message.run_id for message in messages if message.run_id and message.outcome]
    outcomes: dict[str | None, str] = {}
    for reply in session.exec(select(Reply).where(col(Reply.run_id).in_(ended))):
        if reply.state == ChannelReplyState.FAILED:
            outcomes[reply.run_id] = UNDELIVERED
        elif reply.state == ChannelReplyState.PENDING and (reply.cause or not reply.attempts):
            outcomes.setdefault(reply.run_id, _NOT_YET)
    return [Inbound.model_validate(row, update={"outcome": outcomes.get(row.run_id, row.outcome)}) for row in messages]


def undelivered_replies(session: Session, endpoint: Endpoint) -> list[Reply]:
    own = select(Reply).where(Reply.endpoint_key == endpoint.key, Reply.state != ChannelReplyState.DELIVERED)
    return list(session.exec(own.order_by(col(Reply.number).desc()).limit(SHOWN)))


def resend_reply(session: Session, actor: Actor, agent_id: str, channel_id: str, message_id: str) -> Endpoint:
    """Queue again each part of the reply to that message which has failed."""
    endpoint, parts = _failed_parts(session, actor, agent_id, channel_id, message_id)
    if not all(part.can_be_resent for part in parts):
        raise refusal(Code.CONFLICT, "The text of this reply was not kept. Its run has the answer.", "in_reply_to")
    for part in parts:
        part.state = ChannelReplyState.PENDING
        part.failures = 0
        part.due_at = part.created_at = clock.now()
    record_for_agent(
        session, actor, endpoint.agent_key, "channel.resend", f"{agent_id}/{channel_id}", in_reply_to=message_id
    )
    REPLIES.start(session, parts[0])
    return endpoint


def discard_reply(session: Session, actor: Actor, agent_id: str, channel_id: str, message_id: str) -> Endpoint:
    """Give up the reply to that message. The message stays marked as undelivered, and its run keeps the answer."""
    endpoint, parts = _failed_parts(session, actor, agent_id, channel_id, message_id)
    for part in parts:
        session.delete(part)
    ended = update(Inbound).where(col(Inbound.run_id).is_not(None), col(Inbound.outcome).is_not(None))
    session.run(ended.filter_by(endpoint_key=endpoint.key, id=message_id).values(outcome=UNDELIVERED))
    record_for_agent(
        session, actor, endpoint.agent_key, "channel.discard", f"{agent_id}/{channel_id}", in_reply_to=message_id
    )
    return endpoint


def _failed_parts(
    session: Session, actor: Actor, agent_id: str, channel_id: str, message_id: str
) -> tuple[Endpoint, list[Reply]]:
    changing(session, actor, agent_id)
    endpoint = get_endpoint(session, actor, agent_id, channel_id)
    query = select(Reply).where(Reply.endpoint_key == endpoint.key, Reply.in_reply_to == message_id, _FAILED)
    if parts := list(session.exec(query.with_for_update())):
        return endpoint, parts
    cause = "That message has no reply that has failed. It may have been sent again or discarded already."
    raise refusal(Code.NOT_FOUND, cause, "in_reply_to")


def failed_channels(session: Session, actor: Actor, window: Window) -> Page[FailedChannel]:
    lost = select(func.count(col(Reply.run_id).distinct())).where(Reply.endpoint_key == Endpoint.key, _IS_LOST_ANSWER)
    query = select(AgentRow.id, Endpoint, lost.correlate(Endpoint).scalar_subquery())
    query = query.where(AgentRow.key == Endpoint.agent_key, _needs_attention(actor), Endpoint.key > window.start("")[0])
    rows = session.exec(query.order_by(col(Endpoint.key)).limit(window.limit))
    return window.page([FailedChannel(*row) for row in rows], lambda failed: (failed.channel.key,))


def count_failed_channels(session: Session, actor: Actor) -> int:
    return session.exec(select(func.count()).select_from(Endpoint).where(_needs_attention(actor))).one()


def _needs_attention(actor: Actor) -> ColumnElement[bool]:
    actor.require(Permission.READ)
    has_failed = (col(Endpoint.state) == ChannelState.FAILED) & ~col(Endpoint.paused)
    has_lost = exists().where(col(Reply.endpoint_key) == Endpoint.key, _IS_LOST_ANSWER).correlate(Endpoint)
    return (has_failed | has_lost) & col(Endpoint.agent_key).is_not(None) & permitted(actor, Endpoint.agent_key)


def forget_old_traffic(session: Session) -> None:
    """An open message stays, since a handoff may take longer. So does an undelivered answer, as long as its run."""
    now = clock.now()
    is_old = col(Reply.created_at) < now - KEPT
    is_done = or_(col(Reply.state) == ChannelReplyState.DELIVERED, is_old & col(Reply.run_id).is_(None))
    session.run(delete(Reply).where(is_done))
    cause = f"The channel could not send it for {KEPT.days} days."
    held = update(Reply).where(is_old, col(Reply.state) == ChannelReplyState.PENDING, col(Reply.due_at) <= now)
    session.run(held.values(state=ChannelReplyState.FAILED, due_at=None, cause=cause))
    is_settled = col(Inbound.outcome).is_not(None) & ~exists().where(col(Reply.run_id) == Inbound.run_id)
    session.run(delete(Inbound).where(col(Inbound.created_at) < now - KEPT, is_settled))
    session.run(delete(LinkCode).where(col(LinkCode.expires_at) <= now))
    session.run(delete(RateUse).where(col(RateUse.counter).startswith("channel told "), col(RateUse.expires_at) <= now))
