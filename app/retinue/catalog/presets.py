"""Presets: named sets of tools that agents share. A preset grants nothing, so it needs no admin."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pydantic import Field, model_validator
from sqlmodel import col, select

from retinue.catalog.changes import begin_change
from retinue.catalog.definitions import DefinitionStore
from retinue.catalog.entries import Risk, Tool
from retinue.catalog.tables import DefinitionRow, PresetLimits, PresetRow
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.data.globs import Globs
from retinue.core.data.validation import Value, validate
from retinue.core.db import Session
from retinue.spec.tool_names import servers_named_by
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

    @property
    def servers(self) -> list[str]:
        """Names or globs of the servers whose tools it could match."""
        return [self.server] if self.server else servers_named_by(self.name or "*")

    def matches(self, tool: Tool, if_unsure: bool = False) -> bool:
        """Tell whether the tool matches.

        `if_unsure` is the answer for a tool that nobody has classified, which may write or destroy.
        """
        names, servers = self._globs
        if tool.name not in names or not (self.server is None or (tool.server and tool.server in servers)):
            return False
        if self.risk in (Risk.WRITE, Risk.DESTRUCTIVE) and not tool.classified:
            return if_unsure
        return self.risk in (None, tool.risk)


class PresetDefinition(Value):
    description: str = Field(default="", max_length=2_000)
    include: list[ToolSelector] = Field(default=[], max_length=MAX_ENTRIES)
    exclude: list[ToolSelector] = Field(default=[], max_length=MAX_ENTRIES)


class PresetFields(PresetDefinition):
    """A preset as a document has it."""

    former_servers: list[EntryName] = Field(
        default=[], description="The MCP servers that it once named, and still limits. None can be taken off."
    )


@dataclass(frozen=True)
class Preset:
    id: str
    revision: int
    description: str
    include: list[ToolSelector]
    exclude: list[ToolSelector]
    former_servers: tuple[str, ...] = ()  # Those that its includes no longer name, and that it still limits.

    @property
    def limited_servers(self) -> list[str]:
        """Names or globs of the servers of which its agents get only the tools that are named."""
        return sorted({*_servers_of(self.include), *self.former_servers})

    def holds(self, tool: Tool) -> bool:
        return any(entry.matches(tool) for entry in self.include) and not self.excludes(tool)

    def excludes(self, tool: Tool) -> bool:
        return any(entry.matches(tool, if_unsure=True) for entry in self.exclude)

    @property
    def servers_spoken_of(self) -> tuple[str, ...]:
        """The servers that stay limited for its agents if it is deleted."""
        return tuple(sorted({*self.limited_servers, *_servers_of(self.exclude)}))


PRESETS = DefinitionStore(PresetRow, PresetDefinition, "preset", "preset")


def _servers_of(selectors: Iterable[ToolSelector]) -> set[str]:
    return {server for selector in selectors for server in selector.servers}


def _preset(session: Session, row: DefinitionRow) -> Preset:
    return _with_limits(row, session.get(PresetLimits, row.id))


def _with_limits(row: DefinitionRow, limits: PresetLimits | None) -> Preset:
    definition = PRESETS.read(row)
    former = tuple(sorted({*limits.servers} - _servers_of(definition.include))) if limits else ()
    return Preset(row.id, row.revision, definition.description, definition.include, definition.exclude, former)


def load_presets(session: Session) -> dict[str, Preset]:
    query = select(PresetRow, PresetLimits).outerjoin(PresetLimits, col(PresetLimits.preset_id) == PresetRow.id)
    return {row.id: _with_limits(row, limits) for row, limits in session.exec(query.order_by(col(PresetRow.id)))}


def load_deleted_presets(session: Session) -> dict[str, tuple[str, ...]]:
    """Return the servers that each deleted preset still limits."""
    query = select(PresetLimits).where(col(PresetLimits.preset_id).not_in(select(PresetRow.id)))
    return {row.preset_id: tuple(row.servers) for row in session.exec(query)}


def former_servers_after(session: Session, preset_id: str, fields: PresetFields) -> list[str]:
    """Return the servers that a preset would limit without naming them, once it is saved with these fields."""
    row = session.get(PresetRow, preset_id)
    limits = session.get(PresetLimits, preset_id)
    had = limits.servers if limits else []
    if row:
        had = _with_limits(row, limits).limited_servers
    return sorted({*had, *fields.former_servers} - _servers_of(fields.include))


def get_preset(session: Session, actor: Actor, preset_id: str) -> Preset:
    actor.require(Permission.READ)
    return _preset(session, PRESETS.row(session, preset_id))


def create_preset(session: Session, actor: Actor, preset_id: str, fields: Document) -> Preset:
    begin_change(session, actor, Permission.EDIT)
    new = validate(PresetFields, fields)
    row = PRESETS.create(session, actor, preset_id, _definition(new))
    if new.former_servers:
        session.merge(PresetLimits(preset_id=preset_id, servers=former_servers_after(session, preset_id, new)))
    return _preset(session, row)


def update_preset(session: Session, actor: Actor, preset_id: str, expected_revision: int, fields: Document) -> Preset:
    begin_change(session, actor, Permission.EDIT)
    row = PRESETS.row(session, preset_id)
    new = validate(PresetFields, row.definition | fields)
    limited = sorted({*_preset(session, row).limited_servers, *new.former_servers})
    PRESETS.update(session, actor, row, expected_revision, _definition(new))
    limits = session.merge(PresetLimits(preset_id=preset_id, servers=limited))
    return _with_limits(row, limits)


def delete_preset(session: Session, actor: Actor, preset_id: str, expected_revision: int) -> None:
    begin_change(session, actor, Permission.EDIT)
    row = PRESETS.row(session, preset_id)
    limited = list(_preset(session, row).servers_spoken_of)
    PRESETS.delete(session, actor, row, expected_revision)
    session.merge(PresetLimits(preset_id=preset_id, servers=limited))


def _definition(fields: PresetFields) -> PresetDefinition:
    return PresetDefinition(description=fields.description, include=fields.include, exclude=fields.exclude)
