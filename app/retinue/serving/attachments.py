"""The files that come with a message at a public entry."""

from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from retinue.conversations.content import FilePart
from retinue.conversations.files import store_upload
from retinue.conversations.uploads import ATTACHMENTS, MAX_BYTES, Upload, check_limits, name_for, read_upload
from retinue.core.db import Database, Session
from retinue.core.net import outbound
from retinue.core.problems import Code, Refused, refusal
from retinue.core.settings import Settings


@dataclass(frozen=True)
class Offered:
    """A file as a request gives it: by its content, or by an address, which may be a `data:` URL."""

    name: str = ""
    media_type: str = ""
    source: bytes | str = field(default=b"", repr=False)


async def read_offered(settings: Settings, offered: Offered) -> Upload:
    source = offered.source
    if isinstance(source, bytes):
        return await read_upload(name_for(offered.name, offered.media_type), source)
    if source.startswith("data:"):
        media_type, content = _decoded(source)
        return await read_upload(name_for(offered.name, offered.media_type or media_type), content)
    answer = await _fetch(settings, source)
    name = offered.name or unquote(urlsplit(answer.url).path.rpartition("/")[2])
    return await read_upload(name_for(name, offered.media_type or answer.media_type), answer.body)


def _decoded(data_url: str) -> tuple[str, bytes]:
    header, _, data = data_url.removeprefix("data:").partition(",")
    try:
        if header.endswith(";base64"):
            return header, b64decode("".join(data.split()), validate=True)
        return header, unquote_to_bytes(data)
    except ValueError:
        raise refusal(Code.INVALID, "A file's data is not base64.", ATTACHMENTS) from None


async def _fetch(settings: Settings, address: str) -> outbound.HttpResponse:
    """The hosts that an operator has listed are for agents' tools. A caller must not read them through a model."""
    only_public = settings.model_copy(update={"outbound_allow": []})
    try:
        answer = await outbound.fetch(only_public, address, max_bytes=MAX_BYTES + 1)
    except Refused as refused:
        is_private = refused.problems[0].code is Code.FORBIDDEN
        cause = "Its address is not public. Send its content instead." if is_private else refused.problems[0].message
        raise refusal(Code.INVALID, f"A file could not be fetched. {cause}", ATTACHMENTS) from None
    if answer.status != 200:
        raise refusal(Code.INVALID, f"A file could not be fetched: HTTP {answer.status}.", ATTACHMENTS)
    return answer


async def read_all(settings: Settings, files: Sequence[Offered]) -> list[Upload]:
    """Read the files of one message, and stop at the first that is refused or passes a limit."""
    check_limits([0] * len(files))
    uploads = []
    for offered in files:
        uploads.append(await read_offered(settings, offered))
        check_limits([upload.part.size for upload in uploads])
    return uploads


async def store_all(database: Database, owner_id: str, uploads: Sequence[Upload]) -> list[FilePart]:
    def store(session: Session) -> list[FilePart]:
        return [store_upload(session, owner_id, upload) for upload in uploads]

    return await database.write(store) if uploads else []
