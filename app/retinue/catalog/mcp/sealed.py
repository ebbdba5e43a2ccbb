"""The secrets that belong to a server. They are ordinary secrets, under names that start with its id."""

from collections.abc import Iterable

from retinue.catalog.secrets import store as secrets
from retinue.catalog.secrets.tables import Secret
from retinue.core.actor import Actor
from retinue.core.db import Session


def put(session: Session, actor: Actor, server_id: str, name: str, value: str) -> None:
    secrets.put_secret(session, actor, name, value, f"For the MCP server {server_id}")


def discard(session: Session, actor: Actor, names: Iterable[str]) -> None:
    for name in names:
        if existing := session.get(Secret, name):
            secrets.delete_secret(session, actor, name, existing.revision)
    session.flush()
