"""Presets: named sets of tools that agents share. A preset grants nothing, so it needs no admin."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator
from sqlmodel import col, select

from retinue.audit.log import record
from retinue.catalog.changes import begin_change
from retinue.catalog.entries import Risk, Tool
from retinue.catalog.tables import PresetRow
from retinue.core.actor import Actor, Permission
from retinue.core.canonical import Document
from retinue.core.db import Session
from retinue.core.globs import Globs
from retinue.core.problems import Code, refusal
from retinue.core.revisions import insert_revised, revise
from retinue.core.validation import Value, checked_id, compact, validate
from retinue.spec.units import MAX_ENTRIES, EntryName


class ToolSelector(Value):
    """The tools that match all that is given."""

    name: EntryName | None = Field(default=None, description="A tool's name, or a glob.")
    server: EntryName | None = Field(default=None, description="An MCP server's name, or a glob.")
    risk: Risk | None = Field(default=None, description="A tool's risk.")

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if not (self.name or self.server or self.risk):
            raise ValueError("Give a name, a server or a risk.")
        return self

    @cached_property
    def _globs(self) -> tuple[Globs, Globs]:
        return Globs([self.name or "*"]), Globs(filter(None, [self.server]))

    def names_server(self, server: str | None) -> bool:
        return server is not None and server in self._globs[1]

    def matches(self, tool: Tool) -> bool:
        on_server = self.server is None or self.names_server(tool.server)
        return on_server and self.risk in (None, tool.risk) and tool.name in self._globs[0]


class PresetDefinition(Value):
    description: str = Field(default="", max_length=2_000)
    include: list[ToolSelector] = Field(default=[], max_length=MAX_ENTRIES)
    exclude: list[ToolSelector] = Field(default=[], max_length=MAX_ENTRIES)


@dataclass(frozen=True)
class Preset:
    id: str
    revision: int
    description: str
    include: list[ToolSelector]
    exclude: list[ToolSelector]

    def holds(self, tool: Tool) -> bool:
        return any(entry.matches(tool) for entry in self.include) and not self._excludes(tool)

    def narrows(self, tool: Tool) -> bool:
        """Whether it has a say on an MCP tool, which otherwise the agent's `mcp` alone decides."""
        return any(entry.names_server(tool.server) for entry in self.include) or self._excludes(tool)

    def _excludes(self, tool: Tool) -> bool:
        return any(entry.matches(tool) for entry in self.exclude)


def _preset(row: PresetRow) -> Preset:
    definition = PresetDefinition.model_validate(row.definition)
    return Preset(row.id, row.revision, definition.description, definition.include, definition.exclude)


def load_presets(session: Session) -> dict[str, Preset]:
    return {row.id: _preset(row) for row in session.exec(select(PresetRow).order_by(col(PresetRow.id)))}


def get_preset(session: Session, actor: Actor, preset_id: str) -> Preset:
    actor.require(Permission.READ)
    return _preset(_row(session, preset_id))


def create_preset(session: Session, actor: Actor, preset_id: str, fields: Document) -> Preset:
    begin_change(session, actor, Permission.EDIT)
    row = PresetRow(id=checked_id(preset_id), definition=_checked(fields))
    if not insert_revised(session, row):
        raise refusal(Code.CONFLICT, f'There is a preset "{preset_id}" already.', "id")
    record(session, actor, "preset.create", preset_id)
    return _preset(row)


def update_preset(session: Session, actor: Actor, preset_id: str, expected_revision: int, fields: Document) -> Preset:
    begin_change(session, actor, Permission.EDIT)
    row = _row(session, preset_id)
    revise(session, row, expected_revision, definition=_checked(row.definition | fields))
    record(session, actor, "preset.update", preset_id, revision=row.revision)
    return _preset(row)


def delete_preset(session: Session, actor: Actor, preset_id: str, expected_revision: int) -> None:
    begin_change(session, actor, Permission.EDIT)
    row = _row(session, preset_id)
    revise(session, row, expected_revision)
    session.delete(row)
    record(session, actor, "preset.delete", preset_id)


def _checked(fields: Document) -> Document:
    return compact(validate(PresetDefinition, fields))


def _row(session: Session, preset_id: str) -> PresetRow:
    if row := session.get(PresetRow, preset_id):
        return row
    raise refusal(Code.NOT_FOUND, f'There is no preset "{preset_id}".', "id")
