"""What a change to an endpoint takes of its provider. It is done after the commit, so a plan never does it."""

import asyncio
from datetime import timedelta
from functools import partial

from sqlalchemy import delete
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.data.validation import storable
from retinue.core.db import Database, Session
from retinue.core.net.delivery import DeliveryError
from retinue.core.problems import Code, refusal
from retinue.jobs.engine import start_job
from retinue.jobs.kinds import NOW, InCommands, JobKind
from retinue.jobs.outbox import AT_ONCE, send_and_settle
from retinue.jobs.presence import own_address
from retinue.serving.channels.model import ChannelAction
from retinue.serving.channels.protocol import Account
from retinue.serving.channels.providers import calling
from retinue.serving.channels.tables import ChannelState, Endpoint

AGAIN_SECONDS = 60
_POLL_SECONDS = 0.05
_POLLS = 700

_DUE = col(Endpoint.errand_at) <= NOW

PROVISIONING = JobKind("channel_setup", select(Endpoint.key).where(_DUE), AT_ONCE, InCommands.TO_THE_END)


def hook_of(session: Session, endpoint: Endpoint) -> str | None:
    """Return where its provider sends messages, or None if there is no RETINUE_PUBLIC_URL and no server runs."""
    base = own_address(session)
    return f"{base}/hooks/{endpoint.key}" if base else None


async def provision(database: Database, key: str) -> None:
    """Do the job `PROVISIONING`: connect the endpoint, verify it or disconnect it."""
    endpoint = await database.read(
        lambda session: session.exec(select(Endpoint).filter_by(key=key).where(_DUE)).first()
    )
    if endpoint:
        await send_and_settle(database, partial(_ask, database, endpoint), partial(_settle, asked=endpoint))


async def settled(database: Database, endpoint: Endpoint) -> Endpoint:
    """Return the endpoint once its provider has answered, whichever process asked."""
    if _is_connecting(endpoint):
        await database.write(start_job, PROVISIONING, endpoint.key)
    for _ in range(_POLLS):
        if not _is_connecting(endpoint):
            break
        await asyncio.sleep(_POLL_SECONDS)
        endpoint = await database.read(_reread, endpoint.key)
    return endpoint


def _is_connecting(endpoint: Endpoint) -> bool:
    return endpoint.state == ChannelState.CONNECTING and endpoint.agent_key is not None


def _reread(session: Session, key: str) -> Endpoint:
    if endpoint := session.get(Endpoint, key):
        return endpoint
    raise refusal(Code.NOT_FOUND, "The channel has been removed.", "id")


async def _ask(database: Database, endpoint: Endpoint) -> Account | None:
    if not endpoint.sealed:
        return None
    if (hook := await database.read(hook_of, endpoint)) is None:
        raise DeliveryError("No server is running. It connects once one is.", is_permanent=False)
    async with calling(database, endpoint) as (provider, connection):
        if endpoint.errand == ChannelAction.REMOVE:
            await provider.disconnect(connection, hook)
            return None
        if endpoint.errand == ChannelAction.VERIFY:
            return await provider.verify(connection, hook)
        return await provider.connect(connection, hook)


def _settle(session: Session, outcome: Account | DeliveryError | None, asked: Endpoint) -> None:
    if asked.errand == ChannelAction.REMOVE:  # Its credentials go, whether the provider could be told or not.
        session.run(delete(Endpoint).where(col(Endpoint.key) == asked.key))
        return
    endpoint = session.get(Endpoint, asked.key, with_for_update=True)
    if endpoint is None or endpoint.errand_at != asked.errand_at:
        return  # It has been given something else to do since.
    endpoint.errand = None
    endpoint.errand_at = None
    if isinstance(outcome, Account):
        endpoint.state = ChannelState.CONNECTED
        endpoint.cause = None
        endpoint.account_id = storable(outcome.id[:256])
        endpoint.account_name = storable(outcome.name[:256])
    elif outcome:
        endpoint.state = ChannelState.FAILED
        endpoint.cause = str(outcome)
        if not outcome.is_permanent:
            endpoint.errand = asked.errand
            endpoint.errand_at = clock.now() + timedelta(seconds=outcome.wait or AGAIN_SECONDS)
