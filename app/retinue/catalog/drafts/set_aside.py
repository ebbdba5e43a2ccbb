"""The texts that lost a choice between two. Whoever chose can put them back, also after a save or a discard."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlmodel import col, select

from retinue.catalog.drafts.subjects import Subject
from retinue.catalog.drafts.tables import CatalogSetAsideRow
from retinue.core import clock
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.ids import new_id
from retinue.spec.merge import Choice, Merge, Overlap, Side

MAX_SET_ASIDE = 20  # For each user and subject, as for an agent.


@dataclass(frozen=True)
class SetAside:
    """One text as a choice left it, and as the other choice would have. They differ only in the chosen lines."""

    id: str
    field: str
    kept: str
    text: str
    is_own: bool  # Otherwise the lines were someone's save.
    at: datetime

    def put_into(self, current: str) -> str:
        """Return the current text with the choice made the other way. Later edits to other lines stay."""
        merged: str = Merge((), self.kept, current, self.text).result()
        return merged


def list_set_aside(session: Session, actor: Actor, subject: Subject) -> list[SetAside]:
    """Return the actor's own set-aside texts for the subject, newest first."""
    open_sealed = session.database.keyring.open
    return [
        SetAside(id=row.id, at=row.created_at, **json.loads(open_sealed(row.sealed, _place(row.user_id, row.id))))
        for row in _rows(session, actor, subject)
    ]


def set_aside(
    session: Session, actor: Actor, subject: Subject, field: str, kept: str, text: str, is_own: bool = True
) -> None:
    if text == kept:
        return
    key = new_id("text")
    data = json.dumps({"field": field, "kept": kept, "text": text, "is_own": is_own})
    row = CatalogSetAsideRow(
        id=key,
        user_id=actor.user_id,
        kind=subject.kind.value,
        name=subject.name,
        path=subject.path,
        sealed=session.database.keyring.seal(data, _place(actor.user_id, key)),
        created_at=clock.now(),
    )
    session.add(row)
    session.flush()
    for old in _rows(session, actor, subject)[MAX_SET_ASIDE:]:
        session.delete(old)


def choose(
    session: Session,
    actor: Actor,
    subject: Subject,
    field: str,
    merge: Merge,
    choices: Sequence[Choice],
    is_between_tabs: bool = False,
) -> str:
    """Return the merged text, and set aside each side that has lost lines."""
    kept: str = merge.result(choices)
    for side in Side:
        pairs = zip(merge.overlaps, choices, strict=False)
        other = merge.result(choice if _holds(choice, overlap, side) else side for overlap, choice in pairs)
        set_aside(session, actor, subject, field, kept, other, is_own=is_between_tabs or side is Side.MINE)
    return kept


def forget(session: Session, entry: SetAside) -> None:
    session.delete(session.get(CatalogSetAsideRow, entry.id))
    session.flush()


def move_set_aside(session: Session, actor: Actor, new: Subject, saved: Subject) -> None:
    """Move what was set aside in the form for a new subject to the name that it is saved under."""
    for row in _rows(session, actor, new):
        row.name = saved.name
        row.path = saved.path


def _holds(choice: Choice, overlap: Overlap, side: Side) -> bool:
    """Tell whether what a person wrote has all of that side's lines."""
    lines = overlap.mine if side is Side.MINE else overlap.saved
    return isinstance(choice, str) and f"\n{lines}" in f"\n{choice}\n"


def _rows(session: Session, actor: Actor, subject: Subject) -> Sequence[CatalogSetAsideRow]:
    row = CatalogSetAsideRow
    query = select(row).where(
        row.user_id == actor.user_id, row.kind == subject.kind.value, row.name == subject.name, row.path == subject.path
    )
    return session.exec(query.order_by(col(row.created_at).desc(), col(row.id).desc())).all()


def _place(user_id: str | None, key: str) -> str:
    return f"the text {key} that {user_id} set aside"
