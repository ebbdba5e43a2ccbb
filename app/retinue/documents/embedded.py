"""Drift of what an agent's document sets outside the agent: the presets that it defines, and the secrets it updates.

Each is remembered apart from any document of its own, and in no set of files, so a prune never deletes it.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from retinue.catalog.secrets.tables import Secret
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document, json_hash, same
from retinue.core.data.paths import Path, format_path, within_path
from retinue.core.db import Session
from retinue.documents.applied import is_as_applied
from retinue.documents.commands import Commands
from retinue.documents.kinds import KINDS, PRESET
from retinue.documents.kinds.base import Kind, Saved
from retinue.documents.tables import AppliedRow


@dataclass(frozen=True)
class Embedded:
    kind: Kind
    id: str
    path: Path  # Where its fields are in the agent's document.
    fields: Document

    @property
    def key(self) -> tuple[str, str]:
        return f"{self.kind.name} in {KINDS['Agent'].name}", self.id

    def read(self, session: Session, actor: Actor) -> Saved | None:
        if self.kind is PRESET:
            return PRESET.read(session, actor, self.id)
        # A Secret document has no `enabled`.
        if (row := session.get(Secret, self.id)) is None:
            return None
        return Saved(row.incarnation, row.revision, {"description": row.description, "enabled": row.enabled})

    def differences(self, session: Session, actor: Actor, saved: Saved) -> Document:
        """Return those of its fields that are not as they are saved, in the form in which they would be saved."""
        wanted = self.fields
        if self.kind is PRESET:
            with within_path(*self.path):
                merged = PRESET.merge(saved.fields, PRESET.leaves(self.fields))
                wanted = PRESET.check(session, actor, self.id, saved, merged)
        return {name: wanted.get(name) for name in self.fields if not same(wanted.get(name), saved.fields.get(name))}

    def last_applied(self, session: Session, saved: Saved) -> AppliedRow | None:
        row = session.get(AppliedRow, self.key)
        return row if row and row.identity == saved.identity else None


def embedded_in(commands: Commands) -> list[Embedded]:
    presets = [
        Embedded(PRESET, preset.id, ("tools", "presets", index, "definition"), preset.definition)
        for index, preset in enumerate(commands.tools.presets)
        if preset
    ]
    secrets = [
        Embedded(
            KINDS["Secret"], each.id, ("secrets", "update", index, "input"), each.input.model_dump(exclude_none=True)
        )
        for index, each in enumerate(commands.secrets.update)
    ]
    return presets + secrets


def drift(session: Session, actor: Actor, thing: Embedded, applied_before: bool) -> Iterator[Path]:
    """Yield what has been changed here since, and would be overwritten. `applied_before` is about the agent."""
    if (saved := thing.read(session, actor)) is None:
        return
    row = thing.last_applied(session, saved)
    is_namesake = row is None and session.get(AppliedRow, thing.key) is not None
    # With no memory of the preset, nothing says that its later revisions came from the files.
    is_unknown = row is None and applied_before and thing.kind is PRESET and saved.revision > 1
    for name in thing.differences(session, actor, saved):
        if is_namesake or is_unknown or (row and not is_as_applied(row, (name,), saved.fields.get(name))):
            yield *thing.path, name


def remember(session: Session, actor: Actor, thing: Embedded, pending: Collection[str] = ()) -> None:
    """Record that the file and the installation agree on this thing.

    `pending` are fields in which they still differ, whose record stays as it is.
    """
    saved = thing.read(session, actor)
    if saved is None or not thing.kind.may_write(session, actor, thing.id):
        return
    hashes = {format_path((name,)): json_hash(value) for name, value in saved.fields.items()}
    if old := thing.last_applied(session, saved):
        # Another agent's document may set the other fields.
        agreed = thing.fields.keys() - pending
        hashes = {name: digest for name, digest in hashes.items() if name in agreed}
        hashes |= {name: digest for name, digest in old.hashes.items() if name not in agreed}
    elif pending:
        return
    kind, name = thing.key
    session.merge(
        AppliedRow(kind=kind, id=name, identity=saved.identity, file_set=None, declared=[], hashes=hashes, versions={})
    )
