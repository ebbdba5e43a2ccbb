"""The files of a message that waits for its turn, which stay at the provider until then."""

import logging
from collections.abc import Sequence

from pydantic import TypeAdapter

from retinue.conversations.uploads import check_limits, name_for
from retinue.core.db import Database
from retinue.core.net.delivery import DeliveryError
from retinue.serving.attachments import Offered
from retinue.serving.channels.protocol import RemoteFile
from retinue.serving.channels.providers import calling
from retinue.serving.channels.tables import Endpoint

_FILES = TypeAdapter(list[RemoteFile])
_SEPARATOR = "\0"  # No stored text has one.

log = logging.getLogger(__name__)


def packed(text: str, files: list[RemoteFile]) -> str:
    """Return a message as one string, to be sealed."""
    return text + _SEPARATOR + _FILES.dump_json(files).decode() if files else text


def unpacked(message: str) -> tuple[str, list[RemoteFile]]:
    text, _, files = message.partition(_SEPARATOR)
    return text, _FILES.validate_json(files or "[]")


async def download_all(
    database: Database, endpoint: Endpoint, files: Sequence[RemoteFile]
) -> tuple[list[Offered], list[str]]:
    """Return the files that the provider gives, and the names of those that it does not. The log has the causes."""
    check_limits([0] * len(files))
    fetched = []
    failed = []
    for file in files:
        name = name_for(file.name, file.media_type)
        try:
            async with calling(database, endpoint) as (provider, connection):
                fetched.append(Offered(name, source=await provider.download(connection, file)))
        except DeliveryError as error:
            log.warning("Channel %s could not fetch a file: %s", endpoint.key, error)
            failed.append(name)
        check_limits([len(offered.source) for offered in fetched])
    return fetched, failed
