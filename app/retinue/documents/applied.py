"""The record of what was last applied, from which resets and drift are found."""

from collections.abc import Collection, Iterator, Sequence

from sqlmodel import select

from retinue.catalog.secrets.tables import Secret
from retinue.core.actor import Actor
from retinue.core.data.canonical import Json, json_hash
from retinue.core.data.paths import Path, format_path, is_within, parse_path
from retinue.core.data.places import found_at
from retinue.core.db import Session
from retinue.documents.credentials import is_new
from retinue.documents.kinds.agent import MANAGED
from retinue.documents.kinds.base import Kind, Saved, Write
from retinue.documents.tables import AppliedRow
from retinue.documents.work import changed_paths


def last_applied(session: Session, kind: Kind, name: str, saved: Saved | None) -> AppliedRow | None:
    """Return the record of the last apply, or None if there was none or it was of a deleted namesake."""
    row = session.get(AppliedRow, (kind.name, name))
    return row if row and saved and row.identity == saved.identity else None


def overwrites_namesake(session: Session, kind: Kind, change: Write) -> bool:
    """Tell whether the files were applied to something else of this id, and would replace values of this one."""
    row = session.get(AppliedRow, (kind.name, change.id))
    if row is None or change.saved is None or row.identity == change.saved.identity:
        return False
    has = kind.leaves(change.saved.fields)
    overwritten = changed_paths(kind, change.saved.fields, change.fields)
    return any(path in has for path in overwritten)


def applied_in(session: Session, file_set: str) -> Sequence[AppliedRow]:
    return session.exec(select(AppliedRow).where(AppliedRow.file_set == file_set)).all()


def is_as_applied(row: AppliedRow, path: Path, value: Json) -> bool:
    return row.hashes.get(format_path(path)) == (None if value is None else json_hash(value))


def changed_here(kind: Kind, saved: Saved, row: AppliedRow) -> list[Path]:
    """Return the paths that have been changed on the installation since the last apply.

    Allowing edits in the pages doesn't count: it lasts until the next apply.
    """
    now = kind.leaves(saved.fields)
    paths = dict.fromkeys([*now, *map(parse_path, row.hashes)])
    return [path for path in paths if path != MANAGED and not is_as_applied(row, path, now.get(path))]


def drift(session: Session, kind: Kind, change: Write, row: AppliedRow) -> Iterator[Path]:
    """Yield the paths that were changed on the installation since the last apply, and that the files overwrite."""
    assert change.saved
    overwritten = changed_paths(kind, change.saved.fields, kind.masked(change.fields))
    yield from (drifted := [path for path in changed_here(kind, change.saved, row) if path in overwritten])
    versions = _versions(session, change.saved)
    for path, value in found_at(change.fields, kind.credentials).items():
        name = format_path(path)
        if (
            is_new(value)
            and versions.get(name) != row.versions.get(name)
            and not any(is_within(path, p) for p in drifted)
        ):
            yield path


def remember(
    session: Session,
    actor: Actor,
    kind: Kind,
    name: str,
    saved: Saved,
    declared: Collection[Path],
    file_set: str | None,
    pending: Collection[Path] = (),
) -> None:
    """Record that the files and the installation agree on this thing.

    `pending` are paths at which they still differ, whose record stays as it is.
    """
    if not kind.may_write(session, actor, name):
        return  # Otherwise this actor could have an admin's next apply reset it, overwrite it or prune it.
    old = last_applied(session, kind, name, saved)
    hashes = {format_path(path): json_hash(value) for path, value in kind.leaves(saved.fields).items()}
    paths = set(map(format_path, declared))
    versions = _versions(session, saved)
    if old:
        kept = set(map(format_path, pending))
        hashes = {p: h for p, h in hashes.items() if p not in kept} | {p: h for p, h in old.hashes.items() if p in kept}
        if file_set is None:  # A pull neither resets a field nor reads a credential.
            paths = paths | set(old.declared)
            versions = old.versions
            file_set = old.file_set
    row = AppliedRow(
        kind=kind.name,
        id=name,
        identity=saved.identity,
        file_set=file_set,
        declared=sorted(paths),
        hashes=hashes,
        versions=versions,
    )
    session.merge(row)


def follow_rewrite(session: Session, actor: Actor, kind: Kind, name: str, before: Saved) -> None:
    """Update the record after Retinue has stored the same thing in another form, which must not count as drift."""
    row = last_applied(session, kind, name, before)
    after = kind.read(session, actor, name)
    if row and after:
        drifted = changed_here(kind, before, row)
        agreed = {path: value for path, value in kind.leaves(after.fields).items() if path not in drifted}
        row.hashes = row.hashes | {format_path(path): json_hash(value) for path, value in agreed.items()}
        row.versions = _versions(session, after) | row.versions


def _versions(session: Session, saved: Saved) -> dict[str, int]:
    secrets = {format_path(path): session.get(Secret, name) for path, name in saved.sealed.items()}
    return {path: secret.version for path, secret in secrets.items() if secret}
