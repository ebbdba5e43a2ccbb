"""Environment profiles: whether an agent's commands run on the host or in a sandbox, and in what kind of one."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import Field, StrictBool

from retinue.catalog.changes import begin_change
from retinue.catalog.definitions import DefinitionStore
from retinue.catalog.programs.mounts import why_not_readable
from retinue.catalog.programs.sandbox import Sandbox, why_unavailable
from retinue.catalog.tables import DefinitionRow, EnvironmentRow
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.data.validation import Value, validate
from retinue.core.db import Database, Session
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


PROFILES = DefinitionStore(EnvironmentRow, EnvironmentDefinition, "environment", "environment profile")


def _profile(row: DefinitionRow) -> EnvironmentProfile:
    return EnvironmentProfile(row.id, row.revision, PROFILES.read(row))


def load_environments(session: Session) -> dict[str, EnvironmentProfile]:
    return _BUILT_IN | {row.id: _profile(row) for row in PROFILES.rows(session)}


def get_environment(session: Session, actor: Actor, profile_id: str) -> EnvironmentProfile:
    actor.require(Permission.READ)
    return _BUILT_IN.get(profile_id) or _profile(_row(session, profile_id))


def edited_environment(session: Session, actor: Actor, profile_id: str, fields: Document) -> EnvironmentProfile:
    """Return the profile as an update with these fields would leave it."""
    actor.require(Permission.ADMINISTER)
    row = _row(session, profile_id)
    return EnvironmentProfile(row.id, row.revision, _checked(session, row.definition, fields))


def create_environment(session: Session, actor: Actor, profile_id: str, fields: Document) -> EnvironmentProfile:
    begin_change(session, actor)
    if profile_id in _BUILT_IN:
        raise PROFILES.taken(profile_id)
    definition = _checked(session, {}, fields)
    row = PROFILES.create(session, actor, profile_id, definition, kind=definition.kind, network=definition.network)
    return _profile(row)


def update_environment(
    session: Session, actor: Actor, profile_id: str, expected_revision: int, fields: Document
) -> EnvironmentProfile:
    begin_change(session, actor)
    row = _row(session, profile_id)
    PROFILES.update(session, actor, row, expected_revision, _checked(session, row.definition, fields))
    return _profile(row)


def delete_environment(session: Session, actor: Actor, profile_id: str, expected_revision: int) -> None:
    begin_change(session, actor)
    PROFILES.delete(session, actor, _row(session, profile_id), expected_revision)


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


def _row(session: Session, profile_id: str) -> DefinitionRow:
    if profile_id in _BUILT_IN:
        raise refusal(Code.INVALID, f'"{profile_id}" is built in. Make a profile of your own.', "id")
    return PROFILES.row(session, profile_id)
