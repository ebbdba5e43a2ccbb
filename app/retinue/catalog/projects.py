"""Projects: named scopes, each with a folder, a memory space and limits on tools."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import Field, StrictBool
from sqlmodel import col, select

from retinue.audit.log import record
from retinue.catalog.changes import begin_change
from retinue.catalog.tables import ProjectRow
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.data.globs import Globs
from retinue.core.data.validation import Value, checked_id, compact, validate
from retinue.core.db import Session
from retinue.core.db.revisions import insert_revised, revise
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
        """With its links resolved."""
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


def _project(row: ProjectRow) -> Project:
    return Project(row.id, row.revision, ProjectDefinition.model_validate(row.definition))


def load_projects(session: Session) -> dict[str, Project]:
    return {row.id: _project(row) for row in session.exec(select(ProjectRow).order_by(col(ProjectRow.id)))}


def get_project(session: Session, actor: Actor, project_id: str) -> Project:
    actor.require(Permission.READ)
    return _project(_row(session, project_id))


def edited_project(session: Session, actor: Actor, project_id: str, fields: Document) -> Project:
    """As an update would leave it."""
    actor.require(Permission.ADMINISTER)
    row = _row(session, project_id)
    return Project(row.id, row.revision, _checked(row.definition, fields))


def create_project(session: Session, actor: Actor, project_id: str, fields: Document) -> Project:
    begin_change(session, actor)
    row = ProjectRow(id=checked_id(project_id), definition=compact(_checked({}, fields)))
    if not insert_revised(session, row):
        raise refusal(Code.CONFLICT, f'There is a project "{project_id}" already.', "id")
    open_project_space(session, actor, project_id)
    record(session, actor, "project.create", project_id, folder=row.definition["folder"])
    return _project(row)


def update_project(
    session: Session, actor: Actor, project_id: str, expected_revision: int, fields: Document
) -> Project:
    begin_change(session, actor)
    row = _row(session, project_id)
    before = _project(row).definition
    after = _checked(row.definition, fields)
    revise(session, row, expected_revision, definition=compact(after))
    changed = [name for name, value in after if value != getattr(before, name)]
    record(session, actor, "project.update", project_id, revision=row.revision, changed=changed)
    return _project(row)


def delete_project(session: Session, actor: Actor, project_id: str, expected_revision: int) -> None:
    """Its folder stays as it is."""
    begin_change(session, actor)
    row = _row(session, project_id)
    revise(session, row, expected_revision)
    session.delete(row)
    close_project_space(session, actor, project_id)
    record(session, actor, "project.delete", project_id)


def _checked(saved: Document, fields: Document) -> ProjectDefinition:
    definition = validate(ProjectDefinition, saved | fields)
    # Path.is_dir raises for a long name.
    if definition.folder != saved.get("folder") and not os.path.isdir(definition.folder):  # noqa: PTH112
        raise refusal(Code.INVALID, f"The server has no folder {definition.folder}.", "folder")
    return definition


def _row(session: Session, project_id: str) -> ProjectRow:
    if row := session.get(ProjectRow, project_id):
        return row
    raise refusal(Code.NOT_FOUND, f'There is no project "{project_id}".', "id")
