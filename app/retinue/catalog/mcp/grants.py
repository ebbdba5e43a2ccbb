"""Keeping what an OAuth sign-in has granted. Its tokens are secrets, and the rest is on the server's row."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from retinue.audit.log import record
from retinue.auth import users
from retinue.catalog.changes import begin_change
from retinue.catalog.mcp import sealed
from retinue.catalog.mcp.model import OAUTH_PARTS, secret_name
from retinue.catalog.mcp.tables import ServerRow
from retinue.catalog.secrets.store import reveal
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.problems import Refused


@dataclass(frozen=True)
class Grant:
    client: Document  # The registration.
    tokens: Document

    def secret_parts(self) -> dict[str, str]:
        both = self.client | self.tokens
        return {part: both[part] for part in OAUTH_PARTS if both.get(part)}


@dataclass(frozen=True)
class Signer:
    """An admin at a browser."""

    actor: Actor
    callback_url: str
    send_to: Callable[[str], Awaitable[None]]
    answer: Callable[[], Awaitable[dict[str, str]]]


def read_grant(session: Session, row: ServerRow) -> Grant | None:
    if row.oauth is None:
        return None
    try:
        parts = {part: reveal(session, secret_name(row.id, "oauth", part)) for part in row.oauth["sealed"]}
    except Refused:
        return None  # With a token deleted, the server asks for a new sign-in.
    client = {"client_secret": parts.pop("client_secret")} if "client_secret" in parts else {}
    return Grant(row.oauth["client"] | client, row.oauth["tokens"] | parts)


def save_grant(session: Session, signer: Actor | None, server_id: str, url: str | None, grant: Grant) -> None:
    """Store a grant, with its tokens as secrets. `signer` is who signed in, or None for a renewal."""
    actor = signer or _renewer(session)
    begin_change(session, actor)
    row = session.get(ServerRow, server_id)
    if row is None or row.settings["url"] != url or not (signer or row.oauth):
        return
    # Replaced rather than rotated, since each renewal would leave another version to scrub for.
    sealed.discard(session, actor, (secret_name(server_id, "oauth", part) for part in OAUTH_PARTS))
    parts = grant.secret_parts()
    for part, value in parts.items():
        sealed.put(session, actor, server_id, secret_name(server_id, "oauth", part), value)
    row.oauth = {"client": _open_part(grant.client), "tokens": _open_part(grant.tokens), "sealed": list(parts)}
    if signer:
        record(session, signer, "mcp_server.sign_in", server_id)


def _open_part(document: Document) -> Document:
    return {name: value for name, value in document.items() if name not in OAUTH_PARTS}


def _renewer(session: Session) -> Actor:
    admin = users.first_admin(session)
    assert admin
    return users.as_actor(admin, "OAuth renewal")
