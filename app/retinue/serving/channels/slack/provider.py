import re
from collections.abc import Mapping

from pydantic import BaseModel, ValidationError

from retinue.core.net.delivery import DeliveryError
from retinue.notices.chats import slack_escaped
from retinue.serving.channels.model import ChannelCredentials
from retinue.serving.channels.protocol import (
    Account,
    Challenge,
    Connection,
    Incoming,
    RemoteFile,
    bad_signature,
    credential,
)
from retinue.serving.channels.tables import Reply
from retinue.serving.channels.texts import split

LABEL = "Slack"
SDK = "retinue.serving.channels.slack.client"
ADDRESS = "https://slack.com/api/"
MAX_TEXT = 4_000  # Slack cuts a longer message wherever it likes.

_WRITTEN = (None, "file_share", "thread_broadcast")  # Other subtypes are edits, joins and the like.
_SLACK_ITSELF = ("USLACKBOT", "USLACK")  # Their notices come as direct messages, with no bot_id.
_FILES_AT_SLACK = re.compile(r"https://[\w-]+\.slack(-gov)?\.com/")
_LINKED = re.compile(r"<mailto:([^|<>]+)[^<>]*>|<(https?://[^|<>]+)[^<>]*>|<tel:(?:[^|<>]*\|)?([^<>]+)>")
_STYLED_WORD = re.compile(r"[*_~`]+([A-Za-z0-9-]+)[*_~`]+")
_CODE = re.compile(r"(```.*?```|`[^`\n]*`)", re.DOTALL)
_MARKDOWN = (
    (re.compile(r"(?m)^#{1,6} +\**([^*\n]+)\**$"), r"*\1*"),
    (re.compile(r"\*\*([^*\n]+)\*\*"), r"*\1*"),
    (re.compile(r"\[([^\[\]\n]+)\]\((https?://[^\s()]+)\)"), r"\1 (\2)"),
)


class _File(BaseModel):
    id: str = ""
    name: str | None = None
    mimetype: str | None = None
    url_private: str | None = None


class _Message(BaseModel):
    type: str
    subtype: str | None = None
    bot_id: str | None = None
    user: str
    channel: str
    channel_type: str = ""
    ts: str
    thread_ts: str | None = None
    parent_user_id: str | None = None
    text: str = ""
    files: list[_File] = []


class _Envelope(BaseModel):
    challenge: str | None = None
    event: _Message | None = None


def checked(given: ChannelCredentials) -> ChannelCredentials:
    return ChannelCredentials(
        bot_token=credential(given, "bot_token", r"xoxb-[\w-]+", "Give the app's bot token, which starts with xoxb-."),
        signing_secret=credential(given, "signing_secret", r"[\w-]{16,}", "Give the app's signing secret."),
    )


def read(connection: Connection, headers: Mapping[str, str], body: bytes) -> Incoming | Challenge | None:
    from slack_sdk.signature import SignatureVerifier

    try:
        is_signed = SignatureVerifier(connection.credentials.signing_secret).is_valid_request(body, headers)
    except OverflowError:  # Of a timestamp with hundreds of digits.
        is_signed = False
    if not is_signed:
        raise bad_signature()
    try:
        envelope = _Envelope.model_validate_json(body)
        if envelope.challenge is not None:
            return Challenge(envelope.challenge)
        own_id = connection.account.id if connection.account else ""
        return _incoming(envelope.event, own_id) if envelope.event else None
    except ValidationError:
        return None  # An event of another shape. Slack turns off an app that refuses many.


def _incoming(event: _Message, own_id: str) -> Incoming | None:
    is_written = event.type in ("message", "app_mention") and event.subtype in _WRITTEN
    if not is_written or event.bot_id or event.user in (own_id, *_SLACK_ITSELF):
        return None
    text, mentions = re.subn(rf"<@{re.escape(own_id)}(\|[^>]*)?>", "", event.text)
    is_direct = event.channel_type == "im"
    return Incoming(
        id=f"{event.channel}:{event.ts}",  # Not the event's id: a mention is two events.
        person_id=event.user,
        person_name=event.user,
        room_id=event.channel,
        thread=event.thread_ts or (None if is_direct else event.ts),
        is_direct=is_direct,
        is_mention=bool(mentions) or event.parent_user_id == own_id,
        files=list(map(_remote, event.files)),
        text=_as_typed(text) or ("" if event.files else event.text),
    )


def _remote(file: _File) -> RemoteFile:
    return RemoteFile(id=file.id, name=file.name or "", media_type=file.mimetype or "", url=file.url_private or "")


def _as_typed(text: str) -> str:
    """Slack links addresses and what may be a phone number, and a pasted code keeps the style that it had in a mail."""
    text = _LINKED.sub(r"\1\2\3", text).strip()
    if styled := _STYLED_WORD.fullmatch(text):
        return styled[1]
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def parts(text: str) -> list[str]:
    pieces = _CODE.split(text)
    for pattern, replacement in _MARKDOWN:
        pieces[::2] = [pattern.sub(replacement, prose) for prose in pieces[::2]]
    return split("".join(pieces), MAX_TEXT, slack_escaped)


async def send(connection: Connection, reply: Reply) -> None:
    from retinue.serving.channels.slack.client import call

    # A preview would fetch whatever address the model wrote.
    await call(
        connection,
        lambda slack: slack.chat_postMessage(
            channel=reply.room_id,
            thread_ts=reply.thread,
            text=reply.text,
            link_names=False,
            unfurl_links=False,
            unfurl_media=False,
        ),
    )


async def download(connection: Connection, file: RemoteFile) -> bytes:
    from retinue.serving.channels.slack.client import call

    if not file.url:  # Of a file from another workspace, an event has only the id.
        described = await call(connection, lambda slack: slack.files_info(file=file.id), as_form=True)
        file = _remote(_File.model_validate(described["file"]))
    # A file that lies elsewhere, as in Google Drive, has that address, which must not get the token.
    if not (_FILES_AT_SLACK.match(file.url) or (file.url and connection.is_at_its_address(file.url))):
        raise DeliveryError("The file is not stored at Slack.", is_permanent=True)
    answer = await connection.get_file(file.url, {"Authorization": f"Bearer {connection.credentials.bot_token}"})
    # Without the scope, Slack answers with its sign-in page.
    if answer.status != 200 or (answer.media_type == "text/html" and file.media_type != "text/html"):
        cause = f"Slack did not give the file (HTTP {answer.status}). The app needs the scope files:read."
        raise DeliveryError(cause, is_permanent=True)
    return answer.body


async def verify(connection: Connection, hook: str) -> Account:
    from retinue.serving.channels.slack.client import call

    own = await call(connection, lambda slack: slack.auth_test())
    return Account(str(own["user_id"]), f"@{own['user']} in {own['team']}")


connect = verify  # The request URL is set on the app's page at Slack.


async def disconnect(connection: Connection, hook: str) -> None:
    """The token is not revoked, since the app may be in use elsewhere."""
