"""What a change to an endpoint takes of its provider. It is done after the commit, so a plan never does it."""

import asyncio
import logging
from datetime import timedelta

from sqlalchemy import delete, update
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.data.validation import storable
from retinue.core.db import Database, Session
from retinue.core.net.delivery import LEASE, DeliveryError
from retinue.core.problems import Code, Refused, refusal
from retinue.runtime.presence import own_address
from retinue.serving.channels.model import ChannelAction
from retinue.serving.channels.protocol import Account
from retinue.serving.channels.providers import cause_of, opened
from retinue.serving.channels.tables import ChannelState, Endpoint
from retinue.serving.channels.waking import WAKER

AGAIN_SECONDS = 60
_POLL_SECONDS = 0.05
_POLLS = 700

log = logging.getLogger(__name__)


def hook_of(session: Session, endpoint: Endpoint) -> str | None:
    """Where its provider sends messages. None if there is no RETINUE_PUBLIC_URL, and no server runs."""
    base = own_address(session)
    return f"{base}/hooks/{endpoint.key}" if base else None


def due_errands(session: Session) -> list[str]:
    return list(session.exec(select(Endpoint.key).where(col(Endpoint.errand_at) <= clock.now())))


async def run_errand(database: Database, key: str) -> None:
    if not (claimed := await database.write(_claim, key)):
        return
    endpoint, hook = claimed
    outcome: Account | DeliveryError | None = None
    try:
        outcome = await _ask(database, endpoint, hook) if endpoint.sealed else None
    except Refused as refused:
        outcome = DeliveryError(str(refused), is_permanent=True)
    await database.write(_settle, endpoint, outcome)


async def settled(database: Database, endpoint: Endpoint) -> Endpoint:
    """The endpoint once its provider has answered, whichever process asked."""
    for _ in range(_POLLS):
        if endpoint.state != ChannelState.CONNECTING or endpoint.agent_key is None:
            break
        if endpoint.errand_at and endpoint.errand_at <= clock.now():
            await run_errand(database, endpoint.key)
        await asyncio.sleep(_POLL_SECONDS)
        endpoint = await database.read(_reread, endpoint.key)
    return endpoint


def _reread(session: Session, key: str) -> Endpoint:
    if endpoint := session.get(Endpoint, key):
        return endpoint
    raise refusal(Code.NOT_FOUND, "The channel has been removed.", "id")


def _claim(session: Session, key: str) -> tuple[Endpoint, str | None] | None:
    due = update(Endpoint).where(col(Endpoint.key) == key, col(Endpoint.errand_at) <= clock.now())
    if not session.run(due.values(errand_at=clock.now() + LEASE)).rowcount:
        return None
    endpoint = session.get_one(Endpoint, key)
    return endpoint, hook_of(session, endpoint)


async def _ask(database: Database, endpoint: Endpoint, hook: str | None) -> Account | DeliveryError | None:
    if hook is None:
        return DeliveryError("No server is running. It connects once one is.", is_permanent=False)
    provider, connection = await opened(database, endpoint)
    try:
        if endpoint.errand == ChannelAction.REMOVE:
            await provider.disconnect(connection, hook)
            return None
        return await (provider.verify if endpoint.errand == ChannelAction.VERIFY else provider.connect)(
            connection, hook
        )
    except DeliveryError as error:
        return DeliveryError(cause_of(error, connection), is_permanent=error.is_permanent, wait=error.wait)
    except Exception as error:
        log.error("Channel %s got an answer that makes no sense: %s", endpoint.key, cause_of(error, connection))
        return DeliveryError(f"The answer is not one of {provider.LABEL}'s.", is_permanent=True)


def _settle(session: Session, claimed: Endpoint, outcome: Account | DeliveryError | None) -> None:
    if claimed.errand == ChannelAction.REMOVE:  # Its credentials go, whether the provider could be told or not.
        session.run(delete(Endpoint).where(col(Endpoint.key) == claimed.key))
        return
    endpoint = session.get(Endpoint, claimed.key, with_for_update=True)
    if endpoint is None or endpoint.errand_at != claimed.errand_at:
        return  # It has been given another errand since.
    endpoint.errand = endpoint.errand_at = None
    if isinstance(outcome, Account):
        endpoint.state = ChannelState.CONNECTED
        endpoint.cause = None
        endpoint.account_id = storable(outcome.id[:256])
        endpoint.account_name = storable(outcome.name[:256])
        WAKER.after_commit(session)
    elif outcome:
        endpoint.state = ChannelState.FAILED
        endpoint.cause = str(outcome)
        if not outcome.is_permanent:
            endpoint.errand = claimed.errand
            endpoint.errand_at = clock.now() + timedelta(seconds=outcome.wait or AGAIN_SECONDS)
