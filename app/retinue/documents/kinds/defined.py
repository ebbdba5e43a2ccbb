"""The kinds that the catalog keeps as one definition under an id."""

from dataclasses import replace
from typing import Any, ClassVar

from sqlmodel import col, select

from retinue.catalog import environments, presets, projects
from retinue.catalog.tables import EnvironmentRow, PresetRow, ProjectRow
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.data.validation import compact, validate
from retinue.core.db import Session
from retinue.documents.kinds.base import Kind, Saved, Write


class _Defined(Kind):
    table: ClassVar[Any]
    create: ClassVar["staticmethod[[Session, Actor, str, Document], object]"]
    update: ClassVar["staticmethod[[Session, Actor, str, int, Document], object]"]
    remove: ClassVar["staticmethod[[Session, Actor, str, int], None]"]

    def ids(self, session: Session, actor: Actor) -> list[str]:
        actor.require(Permission.READ)
        return list(session.exec(select(self.table.id).order_by(col(self.table.id))))

    def read(self, session: Session, actor: Actor, name: str) -> Saved | None:
        actor.require(Permission.READ)
        row = session.get(self.table, name)
        return Saved(row.incarnation, row.revision, row.definition) if row else None

    def write(self, session: Session, actor: Actor, change: Write) -> None:
        fields = self.model.model_validate(change.fields).model_dump(mode="json")
        if change.saved is None:
            self.create(session, actor, change.id, fields)
        else:
            self.update(session, actor, change.id, change.saved.revision, fields)

    def delete(self, session: Session, actor: Actor, name: str, saved: Saved) -> None:
        self.remove(session, actor, name, saved.revision)


class PresetKind(_Defined):
    name = "Preset"
    noun = "preset"
    folder = "presets"
    model = presets.PresetFields
    table = PresetRow
    permission = Permission.EDIT
    create = staticmethod(presets.create_preset)
    update = staticmethod(presets.update_preset)
    remove = staticmethod(presets.delete_preset)

    def read(self, session: Session, actor: Actor, name: str) -> Saved | None:
        if (saved := super().read(session, actor, name)) is None:
            return None
        former = list(presets.get_preset(session, actor, name).former_servers)
        return replace(saved, fields=saved.fields | {"former_servers": former}) if former else saved

    def check(self, session: Session, actor: Actor, name: str, saved: Saved | None, fields: Document) -> Document:
        new = validate(presets.PresetFields, fields)
        return compact(new.model_copy(update={"former_servers": presets.former_servers_after(session, name, new)}))


class EnvironmentProfileKind(_Defined):
    name = "EnvironmentProfile"
    noun = "environment profile"
    folder = "environments"
    model = environments.EnvironmentDefinition
    table = EnvironmentRow
    create = staticmethod(environments.create_environment)
    update = staticmethod(environments.update_environment)
    remove = staticmethod(environments.delete_environment)


class ProjectKind(_Defined):
    name = "Project"
    noun = "project"
    folder = "projects"
    model = projects.ProjectDefinition
    table = ProjectRow
    create = staticmethod(projects.create_project)
    update = staticmethod(projects.update_project)
    remove = staticmethod(projects.delete_project)


PRESET = PresetKind()
