"""The catalog's shared tables, such as those of switches and definitions."""

from sqlmodel import Field, SQLModel

from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.db.columns import JsonColumn
from retinue.core.db.revisions import Revised


class Switch(Revised, table=True):
    """An admin's choice for a Program, skill or server. It outlives the entry, so one that returns is still off."""

    __tablename__ = "catalog_switches"

    kind: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    enabled: bool
    restricted: bool


class DefinitionRow(Revised):
    """What the tables of `definitions.py` have in common."""

    id: str = Field(primary_key=True)
    definition: Document = Field(sa_type=JsonColumn)

    def reusable_id(self, session: Session) -> str | None:
        return self.id


class PresetRow(DefinitionRow, table=True):
    __tablename__ = "presets"


class PresetLimits(SQLModel, table=True):
    """The servers that a preset once limited. It outlives the preset, so that its agents never get them whole."""

    __tablename__ = "preset_limits"

    preset_id: str = Field(primary_key=True)
    servers: list[str] = Field(sa_type=JsonColumn)  # Names or globs.


class ProjectRow(DefinitionRow, table=True):
    __tablename__ = "projects"


class EnvironmentRow(DefinitionRow, table=True):
    __tablename__ = "environment_profiles"
