"""The queue of replies: in order for each room, claimed in a transaction, sent outside it, and settled in another."""

import logging
from contextlib import suppress
from datetime import datetime, timedelta

from sqlalchemy import delete, func, or_, update
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.data.canonical import text_hash
from retinue.core.db import Database, Session
from retinue.core.db.outages import waiting_out_outages
from retinue.core.db.rates import use_rates
from retinue.core.ids import new_id
from retinue.core.net.delivery import LEASE, RETRY_SECONDS, DeliveryError
from retinue.core.problems import Refused, TryLater
from retinue.serving.channels.providers import PROVIDERS, cause_of, opened
from retinue.serving.channels.tables import ChannelReplyState, ChannelState, Endpoint, Inbound, Reply
from retinue.serving.channels.texts import without_pings
from retinue.serving.channels.waking import WAKER
from retinue.spec.units import DurationText, Rate

_EXPLANATIONS = Rate(max=1, per=DurationText("1m"))

log = logging.getLogger(__name__)


def queue_reply(session: Session, message: Inbound, text: str) -> None:
    provider = PROVIDERS[session.get_one(Endpoint, message.endpoint_key).provider]
    now = clock.now()
    where = message.model_dump(include={"endpoint_key", "person_id", "room_id", "thread", "is_direct", "run_id"})
    # Or the parts of two answers could be numbered in turns.
    session.take_turns(f"replies of {message.endpoint_key}")
    # What failed to tell the person to wait is out of date now, and must not be sent after this.
    outdated = {"endpoint_key": message.endpoint_key, "in_reply_to": message.id, "state": ChannelReplyState.FAILED}
    session.run(delete(Reply).filter_by(**outdated))
    for part in provider.parts(without_pings(text)):
        session.insert_new(
            Reply(id=new_id("reply"), in_reply_to=message.id, text=part, due_at=now, created_at=now, **where)
        )
    WAKER.after_commit(session)


def explain(session: Session, message: Inbound, text: str) -> None:
    """Say why there is no answer, but not to each message of a flood."""
    counter = f"channel told {text_hash(f'{message.endpoint_key} {message.person_id} {text}')}"
    with suppress(TryLater):
        use_rates(session, {counter: _EXPLANATIONS})
        queue_reply(session, message, text)


def next_replies(session: Session) -> list[tuple[int, datetime]]:
    """Of each room the oldest pending reply, with the time from which it may be sent."""
    pending = select(func.min(Reply.number)).where(col(Reply.due_at).is_not(None))
    oldest = pending.group_by(col(Reply.endpoint_key), col(Reply.room_id))
    can_send = Endpoint.state == ChannelState.CONNECTED, ~col(Endpoint.paused), col(Endpoint.agent_key).is_not(None)
    query = select(Reply.number, Reply.due_at, Endpoint.held_until).join(Endpoint)
    rows = session.exec(query.where(col(Reply.number).in_(oldest), *can_send))
    return [(number, max(due_at, held_until or due_at)) for number, due_at, held_until in rows if due_at]


async def deliver(database: Database, number: int) -> None:
    if not (claimed := await database.write(_claim, number)):
        return
    reply, endpoint = claimed
    try:
        error = await _send(database, endpoint, reply)
    except Refused as refused:  # Its credentials don't open.
        error = DeliveryError(str(refused), is_permanent=True, is_gone=True)
    with waiting_out_outages():  # Or what has been sent would be sent again.
        await database.write(_settle, reply, endpoint, error)


def _claim(session: Session, number: int) -> tuple[Reply, Endpoint] | None:
    """Only one process gets it. If that one dies, the reply is due again when the lease ends."""
    now = clock.now()
    is_free = or_(col(Endpoint.held_until).is_(None), col(Endpoint.held_until) <= now)
    able = select(Endpoint.key).where(Endpoint.state == ChannelState.CONNECTED, ~col(Endpoint.paused), is_free)
    due = col(Reply.number) == number, col(Reply.due_at) <= now, col(Reply.endpoint_key).in_(able)
    if not session.run(update(Reply).where(*due).values(due_at=now + LEASE, attempts=Reply.attempts + 1)).rowcount:
        return None
    reply = session.get_one(Reply, number)
    return reply, session.get_one(Endpoint, reply.endpoint_key)


async def _send(database: Database, endpoint: Endpoint, reply: Reply) -> DeliveryError | None:
    provider, connection = await opened(database, endpoint)
    try:
        await provider.send(connection, reply)
    except DeliveryError as error:
        error.args = (cause_of(error, connection),)
        return error
    except Exception as error:
        log.error("Channel %s got an answer that makes no sense: %s", endpoint.key, cause_of(error, connection))
        return DeliveryError(f"The answer is not one of {provider.LABEL}'s.", is_permanent=True)
    return None


def _settle(session: Session, claimed: Reply, used: Endpoint, error: DeliveryError | None) -> None:
    reply = session.get(Reply, claimed.number, with_for_update=True)
    now = clock.now()
    if reply is None or (error and reply.attempts != claimed.attempts):
        return  # This try outlived its lease, and a later one decides.
    endpoint = update(Endpoint).where(col(Endpoint.key) == used.key, col(Endpoint.sealed) == used.sealed)
    reply.cause = str(error) if error else None
    WAKER.after_commit(session)
    if error and error.is_gone:  # It is kept for when someone has reconnected.
        session.run(endpoint.values(state=ChannelState.FAILED, cause=reply.cause))
        reply.due_at = now
    elif error and error.wait and not error.is_permanent:
        reply.due_at = now + timedelta(seconds=error.wait)
        session.run(endpoint.values(held_until=reply.due_at))
    elif error and not error.is_permanent and reply.failures < len(RETRY_SECONDS):
        reply.due_at = now + timedelta(seconds=RETRY_SECONDS[reply.failures])
        reply.failures += 1
    else:
        reply.state = ChannelReplyState.FAILED if error else ChannelReplyState.DELIVERED
        reply.due_at = None
        reply.text = reply.text if error else ""
