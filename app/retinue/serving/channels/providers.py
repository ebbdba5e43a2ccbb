"""The providers, and an endpoint's credentials."""

import asyncio
from importlib import import_module

from retinue.catalog.secrets.scrubbing import scrub
from retinue.core.data.validation import storable
from retinue.core.db import Database
from retinue.core.net.delivery import MAX_CAUSE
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

_imported: set[str] = set()


def sealed(database: Database, endpoint: Endpoint, credentials: ChannelCredentials) -> str:
    return database.keyring.seal(credentials.model_dump_json(), _place(endpoint))


async def opened(database: Database, endpoint: Endpoint) -> tuple[Provider, Connection]:
    assert endpoint.sealed
    provider = PROVIDERS[endpoint.provider]
    if provider.SDK not in _imported:
        await asyncio.to_thread(import_module, provider.SDK)
        _imported.add(provider.SDK)
    credentials = ChannelCredentials.model_validate_json(database.keyring.open(endpoint.sealed, _place(endpoint)))
    account = None if endpoint.account_id is None else Account(endpoint.account_id, endpoint.account_name or "")
    address = endpoint.settings.address or provider.ADDRESS
    return provider, Connection(database.settings, address, endpoint.address_by_admin, credentials, account)


def cause_of(error: Exception, connection: Connection) -> str:
    """A provider, or its SDK, may quote a credential."""
    return storable(scrub(str(error), dict(connection.credentials).values()))[:MAX_CAUSE]


def _place(endpoint: Endpoint) -> str:
    """With the address, so that they don't open for any other."""
    return f"the credentials of {endpoint.key} {endpoint.settings.address}".strip()
