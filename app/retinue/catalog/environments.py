"""Environment profiles: whether an agent's commands run on the host or in a sandbox, and in what kind of one."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import Field, StrictBool
from sqlmodel import col, select

from retinue.audit.log import record
from retinue.catalog.changes import begin_change
from retinue.catalog.programs.mounts import why_not_readable
from retinue.catalog.programs.sandbox import Sandbox, why_unavailable
from retinue.catalog.tables import EnvironmentRow
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.data.validation import Value, checked_id, compact, validate
from retinue.core.db import Database, Session
from retinue.core.db.revisions import insert_revised, revise
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.spec.workspace import AbsolutePath

MAX_FOLDERS = 100


class EnvironmentKind(StrEnum):
    """Where commands run: as the server's user, or confined by bubblewrap."""

    HOST = "host"
    SANDBOX = "sandbox"


class EnvironmentDefinition(Value):
    description: str = Field(default="", max_length=2_000, description="What it is for.")
    kind: EnvironmentKind = Field(default=EnvironmentKind.SANDBOX, description="Where commands run.")
    network: StrictBool = Field(default=False, description="Whether the sandbox has the server's network.")
    read_only_folders: list[AbsolutePath] = Field(
        default=[], max_length=MAX_FOLDERS, description="What the sandbox may read besides the system."
    )


@dataclass(frozen=True)
class EnvironmentProfile:
    id: str
    revision: int
    definition: EnvironmentDefinition

    @property
    def built_in(self) -> bool:
        return self.id in _BUILT_IN

    @property
    def sandbox(self) -> Sandbox | None:
        definition = self.definition
        if definition.kind is EnvironmentKind.HOST:
            return None
        return Sandbox.reading(map(os.path.realpath, definition.read_only_folders), definition.network)

    def why_unavailable(self, database: Database) -> str | None:
        sandbox = self.sandbox
        return why_unavailable(database, sandbox) if sandbox else None


_BUILT_IN = {
    kind.value: EnvironmentProfile(kind.value, 1, EnvironmentDefinition(kind=kind, description=description))
    for kind, description in (
        (EnvironmentKind.HOST, "Commands can do whatever the server's user can."),
        (EnvironmentKind.SANDBOX, "Commands see the system and the working folder, and have no network."),
    )
}


def _profile(row: EnvironmentRow) -> EnvironmentProfile:
    return EnvironmentProfile(row.id, row.revision, EnvironmentDefinition.model_validate(row.definition))


def load_environments(session: Session) -> dict[str, EnvironmentProfile]:
    rows = session.exec(select(EnvironmentRow).order_by(col(EnvironmentRow.id)))
    return _BUILT_IN | {row.id: _profile(row) for row in rows}


def get_environment(session: Session, actor: Actor, profile_id: str) -> EnvironmentProfile:
    actor.require(Permission.READ)
    return _BUILT_IN.get(profile_id) or _profile(_row(session, profile_id))


def edited_environment(session: Session, actor: Actor, profile_id: str, fields: Document) -> EnvironmentProfile:
    """As an update would leave it."""
    actor.require(Permission.ADMINISTER)
    row = _row(session, profile_id)
    return EnvironmentProfile(row.id, row.revision, _checked(session, row.definition, fields))


def create_environment(session: Session, actor: Actor, profile_id: str, fields: Document) -> EnvironmentProfile:
    begin_change(session, actor)
    checked_id(profile_id)
    definition = _checked(session, {}, fields)
    row = EnvironmentRow(id=profile_id, definition=compact(definition))
    if profile_id in _BUILT_IN or not insert_revised(session, row):
        raise refusal(Code.CONFLICT, f'There is an environment profile "{profile_id}" already.', "id")
    record(session, actor, "environment.create", profile_id, kind=definition.kind, network=definition.network)
    return _profile(row)


def update_environment(
    session: Session, actor: Actor, profile_id: str, expected_revision: int, fields: Document
) -> EnvironmentProfile:
    begin_change(session, actor)
    row = _row(session, profile_id)
    before = _profile(row).definition
    after = _checked(session, row.definition, fields)
    revise(session, row, expected_revision, definition=compact(after))
    changed = [name for name, value in after if value != getattr(before, name)]
    record(session, actor, "environment.update", profile_id, revision=row.revision, changed=changed)
    return _profile(row)


def delete_environment(session: Session, actor: Actor, profile_id: str, expected_revision: int) -> None:
    begin_change(session, actor)
    row = _row(session, profile_id)
    revise(session, row, expected_revision)
    session.delete(row)
    record(session, actor, "environment.delete", profile_id)


def _checked(session: Session, saved: Document, fields: Document) -> EnvironmentDefinition:
    definition = validate(EnvironmentDefinition, saved | fields)
    if faults := list(_faults(session.database, definition, saved.get("read_only_folders", []))):
        raise Refused(*(Problem(Code.INVALID, message, path) for path, message in faults))
    return definition


def _faults(database: Database, definition: EnvironmentDefinition, known: list[str]) -> Iterator[tuple[str, str]]:
    if definition.kind is EnvironmentKind.HOST:
        for name in ("network", "read_only_folders"):
            if getattr(definition, name):
                yield name, "This is for a sandbox. On the host, commands have the network and every folder."
        return
    for index, folder in enumerate(definition.read_only_folders):
        if folder not in known and (reason := why_not_readable(database, Path(os.path.realpath(folder)))):
            yield f"read_only_folders[{index}]", reason


def _row(session: Session, profile_id: str) -> EnvironmentRow:
    if profile_id in _BUILT_IN:
        raise refusal(Code.INVALID, f'"{profile_id}" is built in. Make a profile of your own.', "id")
    if row := session.get(EnvironmentRow, profile_id):
        return row
    raise refusal(Code.NOT_FOUND, f'There is no environment profile "{profile_id}".', "id")
