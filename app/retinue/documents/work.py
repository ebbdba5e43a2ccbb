"""One transaction's worth of changes to things of any kind. A plan is the same work, rolled back."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from retinue.core.actor import Actor, Permission
from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.canonical import Document, Json, canonical, same
from retinue.core.data.paths import Path, format_path
from retinue.core.data.places import found_at
from retinue.core.db import Session
from retinue.core.problems import Refused
from retinue.documents.credentials import is_new, misplaced_masks, settled, with_variables
from retinue.documents.kinds.base import Kind, Saved, Write
from retinue.documents.outcome import Action, Operation, Outcome
from retinue.spec.patch import Leaves

_QUOTED = 60


@dataclass
class Work:
    session: Session
    actor: Actor
    variables: Mapping[str, str] = field(default_factory=dict)
    message: str | None = None
    outcome: Outcome = field(default_factory=Outcome)
    _considered: list[Json] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.actor.require(Permission.EDIT)

    def checked(self, kind: Kind, name: str, saved: Saved | None, edits: Leaves) -> Write:
        """Merge the edits with what is saved, check the result, and return it as a change. Nothing is written."""
        before, sealed = (saved.fields, saved.sealed) if saved else ({}, {})
        fields = with_variables(kind.merge(before, edits), kind.credentials, self.variables)
        if kind.shows_masks and (problems := list(misplaced_masks(fields, sealed))):
            raise Refused(*problems)
        fields = settled(self.session, self.actor, fields, kind.credentials, before, sealed)
        return Write(name, saved, kind.check(self.session, self.actor, name, saved, fields), self.message)

    def write(self, kind: Kind, change: Write) -> None:
        saved = change.saved
        self._considered.append([kind.name, change.id, saved and [saved.revision, saved.fields], change.fields])
        if operations := list(operations_of(kind, change)):
            self.outcome.operations += operations
            kind.write(self.session, self.actor, change)

    def delete(self, kind: Kind, name: str, saved: Saved) -> None:
        self._considered.append([kind.name, name, saved.revision])
        summary = f'Delete the {kind.noun} "{name}"'
        self.outcome.operations.append(Operation(kind.name, name, Action.DELETE, "id", summary))
        kind.delete(self.session, self.actor, name, saved)

    def note(self, operation: Operation, *details: Json) -> None:
        self._considered.append([operation.id, operation.summary, details])
        self.outcome.operations.append(operation)

    def hash(self) -> str:
        """Return a hash of all that was read and asked for, new credentials included."""
        return self.session.database.keyring.digest(canonical(self._considered))


def changed_paths(kind: Kind, before: Document, after: Document) -> list[Path]:
    old = kind.leaves(before)
    new = kind.leaves(after)
    return [path for path in new | old if not same(old.get(path), new.get(path))]


def operations_of(kind: Kind, change: Write) -> Iterator[Operation]:
    if change.saved is None:
        yield Operation(kind.name, change.id, Action.CREATE, "id", f'Create the {kind.noun} "{change.id}"')
    before = change.saved.fields if change.saved else {}
    old, new = (kind.leaves(kind.shown(kind.masked(fields))) if fields else {} for fields in (before, change.fields))
    for path in changed_paths(kind, before, change.fields):
        name = format_path(path)
        was = old.get(path)
        becomes = new.get(path)
        if becomes is None:
            summary = f"Delete the file {path[-1]}" if path[:-1] == ("workspace", "files") else f"Reset {name}"
            yield Operation(kind.name, change.id, Action.REMOVE, name, summary, was)
        elif not same(was, becomes) and becomes != REDACTED:
            yield Operation(kind.name, change.id, Action.SET, name, _setting(name, was, becomes), was, becomes)
    for path, value in found_at(change.fields, kind.credentials).items():
        if is_new(value):
            name = format_path(path)
            yield Operation(kind.name, change.id, Action.SET, name, f"Seal a new value for {name}")


def _setting(name: str, before: Json, after: Json) -> str:
    gone: list[Json] = []
    if isinstance(before, list | dict) and isinstance(after, type(before)):
        kept = {canonical(entry) for entry in after}
        gone = [entry for entry in before if canonical(entry) not in kept]
    removal = f", removing {_quoted(gone)[1:].removesuffix(']')}" if gone else ""
    return f"Set {name} to {_quoted(after)}{removal}"


def _quoted(value: Json) -> str:
    text = canonical(value)
    return text if len(text) <= _QUOTED else f"{text[:_QUOTED]}…"
