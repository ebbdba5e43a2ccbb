from retinue.catalog import presets
from retinue.catalog.current import read_catalog
from retinue.catalog.tables import PresetRow
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.documents.kinds.base import Kind, Saved, Write


class PresetKind(Kind):
    name, noun, folder = "Preset", "preset", "presets"
    model = presets.PresetDefinition

    def ids(self, session: Session, actor: Actor) -> list[str]:
        return list(read_catalog(session, actor).presets)

    def read(self, session: Session, actor: Actor, name: str) -> Saved | None:
        actor.require(Permission.READ)
        row = session.get(PresetRow, name)
        return Saved(row.incarnation, row.revision, row.definition) if row else None

    def write(self, session: Session, actor: Actor, change: Write) -> None:
        fields = self.model.model_validate(change.fields).model_dump(mode="json")
        if change.saved is None:
            presets.create_preset(session, actor, change.id, fields)
        else:
            presets.update_preset(session, actor, change.id, change.saved.revision, fields)

    def delete(self, session: Session, actor: Actor, name: str, saved: Saved) -> None:
        presets.delete_preset(session, actor, name, saved.revision)


PRESET = PresetKind()
