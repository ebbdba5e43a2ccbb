"""The Secret document."""

from pydantic import Field

from retinue.catalog.current import read_catalog
from retinue.catalog.secrets import store
from retinue.catalog.secrets.tables import Secret
from retinue.core.actor import Actor, Permission
from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.validation import Value, compact
from retinue.core.db import Session
from retinue.documents.kinds.base import Kind, Saved, Write


class SecretFields(Value):
    """A sealed value that providers and agents refer to by name."""

    description: str = Field(default="", max_length=2_000, description="What it is for.")
    value: str = Field(description="A value that differs from the stored one becomes its next version.")


class SecretKind(Kind):
    name = "Secret"
    noun = "secret"
    folder = "secrets"
    model = SecretFields
    credentials = (("value",),)

    def ids(self, session: Session, actor: Actor) -> list[str]:
        """Return the secrets' names, except those that a provider, a server or a Program has in its own document."""
        catalog = read_catalog(session, actor)
        entries = [*catalog.servers.values(), *catalog.programs.values()]
        carried = {name for entry in entries for name in entry.secrets} | {f"provider.{p}" for p in catalog.providers}
        return sorted(catalog.secrets - carried)

    def read(self, session: Session, actor: Actor, name: str) -> Saved | None:
        actor.require(Permission.READ)
        if row := session.get(Secret, name):
            fields = compact(SecretFields(description=row.description, value=REDACTED))
            return Saved(row.incarnation, row.revision, fields, {("value",): name})
        return None

    def write(self, session: Session, actor: Actor, change: Write) -> None:
        new = SecretFields.model_validate(change.fields)
        if change.saved is None:
            store.create_secret(session, actor, change.id, new.value, new.description)
            return
        revision = change.saved.revision
        if change.changes(["value"]):
            revision = store.rotate_secret(session, actor, change.id, revision, new.value).revision
        if change.changes(["description"]):
            store.describe_secret(session, actor, change.id, revision, new.description)

    def delete(self, session: Session, actor: Actor, name: str, saved: Saved) -> None:
        store.delete_secret(session, actor, name, saved.revision)
