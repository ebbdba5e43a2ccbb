"""The providers, and an endpoint's credentials."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from retinue.catalog.secrets.scrubbing import scrub
from retinue.core.data.validation import storable
from retinue.core.db import Database
from retinue.core.importing import import_on_a_thread
from retinue.core.net.delivery import MAX_CAUSE, DeliveryError
from retinue.core.problems import Refused
from retinue.serving.channels.model import ChannelCredentials, ChannelProvider
from retinue.serving.channels.protocol import Account, Connection, Provider
from retinue.serving.channels.slack import provider as slack
from retinue.serving.channels.tables import Endpoint
from retinue.serving.channels.telegram import provider as telegram
from retinue.serving.channels.webhook import provider as webhook

PROVIDERS: dict[ChannelProvider, Provider] = {
    ChannelProvider.SLACK: slack,
    ChannelProvider.TELEGRAM: telegram,
    ChannelProvider.WEBHOOK: webhook,
}

log = logging.getLogger(__name__)


def sealed(database: Database, endpoint: Endpoint, credentials: ChannelCredentials) -> str:
    return database.keyring.seal(credentials.model_dump_json(), _place(endpoint))


async def opened(database: Database, endpoint: Endpoint) -> tuple[Provider, Connection]:
    assert endpoint.sealed
    provider = PROVIDERS[endpoint.provider]
    await import_on_a_thread(provider.SDK)
    credentials = ChannelCredentials.model_validate_json(database.keyring.open(endpoint.sealed, _place(endpoint)))
    account = None if endpoint.account_id is None else Account(endpoint.account_id, endpoint.account_name or "")
    address = endpoint.settings.address or provider.ADDRESS
    return provider, Connection(database.settings, address, endpoint.address_by_admin, credentials, account)


@asynccontextmanager
async def calling(database: Database, endpoint: Endpoint) -> AsyncIterator[tuple[Provider, Connection]]:
    """Open the endpoint for requests. Whatever goes wrong is raised as a `DeliveryError` that quotes no credential."""
    try:
        provider, connection = await opened(database, endpoint)
    except Refused as refused:  # Its credentials don't open.
        raise DeliveryError(str(refused), is_permanent=True, is_gone=True) from None
    try:
        yield provider, connection
    except DeliveryError as error:
        error.args = (_cause_of(error, connection),)
        raise
    except Exception as error:
        log.error("Channel %s got an answer that makes no sense: %s", endpoint.key, _cause_of(error, connection))
        raise DeliveryError(f"The answer is not one of {provider.LABEL}'s.", is_permanent=True) from None


def _cause_of(error: Exception, connection: Connection) -> str:
    """A provider, or its SDK, may quote a credential."""
    return storable(scrub(str(error), dict(connection.credentials).values()))[:MAX_CAUSE]


def _place(endpoint: Endpoint) -> str:
    """The address is part of the place, so that the credentials don't open for any other."""
    return f"the credentials of {endpoint.key} {endpoint.settings.address}".strip()
