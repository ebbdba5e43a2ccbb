"""One try at one notice: claimed in a transaction, sent outside it, and settled in another."""

import logging
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

from sqlalchemy import update
from sqlmodel import col, select

from retinue.catalog.secrets.scrubbing import scrub_all
from retinue.catalog.secrets.store import reveal
from retinue.core import clock
from retinue.core.data.validation import storable
from retinue.core.db import Database, Session
from retinue.core.net.delivery import LEASE, MAX_CAUSE, RETRY_SECONDS, DeliveryError
from retinue.core.problems import Refused
from retinue.notices import discord, push, slack
from retinue.notices.message import Message
from retinue.notices.subscriptions import drop_subscription, listening, opened
from retinue.notices.tables import Notice, NoticeState, Webhook
from retinue.runtime.presence import own_address
from retinue.runtime.tables import Pause
from retinue.spec.flows.routes import NoticeChannel

_TEST_SECONDS = 300
_USUAL_ADDRESS = "http://127.0.0.1:8420"  # For a command's notice while no server runs.

log = logging.getLogger(__name__)


class _Needless(Exception):
    pass


def claim(session: Session, number: int) -> Notice | None:
    """Only one process gets it. If that one dies, the notice is due again when the lease ends."""
    now = clock.now()
    due = update(Notice).where(col(Notice.number) == number, col(Notice.due_at) <= now)
    if not session.run(due.values(due_at=now + LEASE, attempts=Notice.attempts + 1)).rowcount:
        return None
    return session.get_one(Notice, number)


async def attempt(database: Database, notice: Notice) -> Notice:
    """Send a claimed notice, and return it as it then stands."""
    outcome: Exception | None = None
    try:
        await (await database.read(_sender, notice))()
    except (DeliveryError, _Needless) as error:
        outcome = error
    except Refused as refused:
        outcome = DeliveryError(str(refused), is_permanent=True)
    except Exception:
        log.exception("Notice %d could not be sent", notice.number)
        outcome = DeliveryError("An unexpected error, which is in the server's log.", is_permanent=False)
    return await database.write(_settle, notice, outcome)


def _sender(session: Session, notice: Notice) -> Callable[[], Awaitable[None]]:
    settings = session.database.settings
    message = _message(session, notice)
    if notice.channel == NoticeChannel.PUSH:
        for subscription, _ in listening(session, notice.recipient_id, notice.pause_id):
            return partial(push.send, settings, *opened(session, subscription), message)
        raise _Needless("Push was turned off, or the user may no longer answer.")
    if (webhook := session.get(Webhook, notice.recipient_id)) is None:
        raise _Needless("The webhook was deleted.")
    send = slack.send if notice.channel == NoticeChannel.SLACK else discord.send
    return partial(send, settings, reveal(session, webhook.secret).strip(), message)


def _message(session: Session, notice: Notice) -> Message:
    inbox = f"{own_address(session) or _USUAL_ADDRESS}/inbox"
    if notice.pause_id is None:
        return Message(notice.text, inbox, _TEST_SECONDS)
    is_open = col(Pause.closed_at).is_(None), Pause.expires_at > clock.now()
    expires_at = session.exec(select(Pause.expires_at).where(Pause.id == notice.pause_id, *is_open)).first()
    if expires_at is None:
        raise _Needless("The handoff had ended.")
    return Message(notice.text, f"{inbox}#{notice.pause_id}", int((expires_at - clock.now()).total_seconds()))


def _settle(session: Session, claimed: Notice, outcome: Exception | None) -> Notice:
    notice = session.get(Notice, claimed.number, with_for_update=True)
    if notice is None or (outcome and notice.attempts != claimed.attempts):
        return notice or claimed  # This try outlived its lease, and a later one decides.
    notice.state = NoticeState.SKIPPED if outcome else NoticeState.DELIVERED
    notice.due_at = None
    notice.cause = storable(scrub_all(session, str(outcome)))[:MAX_CAUSE] if outcome else None
    if isinstance(outcome, DeliveryError):
        if outcome.is_gone:
            drop_subscription(session, notice.recipient_id)
        if outcome.wait:
            notice.held_until = clock.now() + timedelta(seconds=outcome.wait)
        if outcome.is_permanent or notice.pause_id is None or notice.attempts > len(RETRY_SECONDS):
            notice.state = NoticeState.FAILED
        else:
            pause = timedelta(seconds=outcome.wait or RETRY_SECONDS[notice.attempts - 1])
            notice.state = NoticeState.PENDING
            notice.due_at = clock.now() + pause
    return notice
