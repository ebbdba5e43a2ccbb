"""Projects: named scopes, each with a folder, a memory space and limits on tools."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import Field, StrictBool

from retinue.catalog.changes import begin_change
from retinue.catalog.definitions import DefinitionStore
from retinue.catalog.tables import DefinitionRow, ProjectRow
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.data.globs import Globs
from retinue.core.data.validation import Value, validate
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.memory.spaces import close_project_space, open_project_space
from retinue.spec.units import MAX_ENTRIES, EntryName
from retinue.spec.workspace import AbsolutePath


class ProjectDefinition(Value):
    description: str = Field(default="", max_length=2_000, description="What it is for.")
    folder: AbsolutePath = Field(description="The working folder of its agents.")
    allowed_tools: list[EntryName] | None = Field(
        default=None,
        max_length=MAX_ENTRIES,
        description="Names or globs of the only tools that its agents may use. Empty allows none. Null is no limit.",
    )
    denied_tools: list[EntryName] = Field(
        default=[], max_length=MAX_ENTRIES, description="Names or globs of tools that its agents may not use."
    )
    open_to_editors: StrictBool = Field(
        default=False,
        description="Whether editors may choose it although its folder is not under RETINUE_WORKSPACE_ROOTS.",
    )


@dataclass(frozen=True)
class Project:
    id: str
    revision: int
    definition: ProjectDefinition

    @property
    def folder(self) -> Path:
        """The working folder, with its links resolved."""
        return Path(os.path.realpath(self.definition.folder))

    @property
    def memory_space(self) -> str:
        return f"project:{self.id}"

    @property
    def has_limits(self) -> bool:
        return self.definition.allowed_tools is not None or bool(self.definition.denied_tools)

    def allows(self, tool: str) -> bool:
        allowed, denied = self._globs
        return tool in allowed and tool not in denied

    @cached_property
    def _globs(self) -> tuple[Globs, Globs]:
        allowed = self.definition.allowed_tools
        return Globs(["*"] if allowed is None else allowed), Globs(self.definition.denied_tools)


PROJECTS = DefinitionStore(ProjectRow, ProjectDefinition, "project", "project")


def _project(row: DefinitionRow) -> Project:
    return Project(row.id, row.revision, PROJECTS.read(row))


def load_projects(session: Session) -> dict[str, Project]:
    return {row.id: _project(row) for row in PROJECTS.rows(session)}


def get_project(session: Session, actor: Actor, project_id: str) -> Project:
    actor.require(Permission.READ)
    return _project(PROJECTS.row(session, project_id))


def edited_project(session: Session, actor: Actor, project_id: str, fields: Document) -> Project:
    """Return the project as an update with these fields would leave it."""
    actor.require(Permission.ADMINISTER)
    row = PROJECTS.row(session, project_id)
    return Project(row.id, row.revision, _checked(row.definition, fields))


def create_project(session: Session, actor: Actor, project_id: str, fields: Document) -> Project:
    begin_change(session, actor)
    definition = _checked({}, fields)
    row = PROJECTS.create(session, actor, project_id, definition, folder=definition.folder)
    open_project_space(session, actor, project_id)
    return _project(row)


def update_project(
    session: Session, actor: Actor, project_id: str, expected_revision: int, fields: Document
) -> Project:
    begin_change(session, actor)
    row = PROJECTS.row(session, project_id)
    PROJECTS.update(session, actor, row, expected_revision, _checked(row.definition, fields))
    return _project(row)


def delete_project(session: Session, actor: Actor, project_id: str, expected_revision: int) -> None:
    """Delete the project, and leave its folder as it is."""
    begin_change(session, actor)
    PROJECTS.delete(session, actor, PROJECTS.row(session, project_id), expected_revision)
    close_project_space(session, actor, project_id)


def _checked(saved: Document, fields: Document) -> ProjectDefinition:
    definition = validate(ProjectDefinition, saved | fields)
    # Path.is_dir raises for a long name.
    if definition.folder != saved.get("folder") and not os.path.isdir(definition.folder):  # noqa: PTH112
        raise refusal(Code.INVALID, f"The server has no folder {definition.folder}.", "folder")
    return definition
