"""The store of presets, projects and environment profiles, each of which is one definition under an id."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from sqlmodel import col, select

from retinue.audit.log import record
from retinue.catalog.tables import DefinitionRow
from retinue.core.actor import Actor
from retinue.core.data.canonical import Json
from retinue.core.data.validation import Value, checked_id, compact
from retinue.core.db import Session
from retinue.core.db.revisions import insert_revised, revise
from retinue.core.problems import Code, Refused, refusal

D = TypeVar("D", bound=Value)


@dataclass(frozen=True)
class DefinitionStore(Generic[D]):
    """A store of one kind of definition, in which each write is conditional and audited.

    Its caller has called `begin_change`, and checked the definition.
    """

    table: type[DefinitionRow]
    model: type[D]
    kind: str  # Its audit actions begin with this.
    noun: str

    def rows(self, session: Session) -> Sequence[DefinitionRow]:
        return session.exec(select(self.table).order_by(col(self.table.id))).all()

    def row(self, session: Session, name: str) -> DefinitionRow:
        if row := session.get(self.table, name):
            return row
        raise refusal(Code.NOT_FOUND, f'There is no {self.noun} "{name}".', "id")

    def read(self, row: DefinitionRow) -> D:
        return self.model.model_validate(row.definition)

    def taken(self, name: str) -> Refused:
        article = "an" if self.noun[0] in "aeiou" else "a"
        return refusal(Code.CONFLICT, f'There is {article} {self.noun} "{name}" already.', "id")

    def create(self, session: Session, actor: Actor, name: str, definition: D, **details: Json) -> DefinitionRow:
        row = self.table(id=checked_id(name), definition=compact(definition))
        if not insert_revised(session, row):
            raise self.taken(name)
        record(session, actor, f"{self.kind}.create", name, **details)
        return row

    def update(self, session: Session, actor: Actor, row: DefinitionRow, expected_revision: int, definition: D) -> None:
        before = self.read(row)
        revise(session, row, expected_revision, definition=compact(definition))
        changed = [name for name, value in definition if value != getattr(before, name)]
        record(session, actor, f"{self.kind}.update", row.id, revision=row.revision, changed=changed)

    def delete(self, session: Session, actor: Actor, row: DefinitionRow, expected_revision: int) -> None:
        revise(session, row, expected_revision)
        session.delete(row)
        record(session, actor, f"{self.kind}.delete", row.id)
