"""The pauses that wait for whoever may respond."""

from sqlalchemy import ColumnElement, func
from sqlmodel import col, select

from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.db.paging import Page, Window
from retinue.runtime.tables import Pause
from retinue.runtime.visibility import pauses_for


def inbox(session: Session, actor: Actor, window: Window, label: str | None = None) -> Page[Pause]:
    """List the open pauses that the actor may answer, oldest first."""
    query = select(Pause).where(_waiting(actor, label), Pause.number > window.start(0)[0]).order_by(col(Pause.number))
    return window.page(session.exec(query.limit(window.limit)).all(), lambda pause: (pause.number,))


def inbox_size(session: Session, actor: Actor, label: str | None = None) -> int:
    return session.exec(select(func.count()).select_from(Pause).where(_waiting(actor, label))).one()


def inbox_labels(session: Session, actor: Actor) -> list[str]:
    return sorted(filter(None, session.exec(select(Pause.label).where(_waiting(actor, None)).distinct())))


def _waiting(actor: Actor, label: str | None) -> ColumnElement[bool]:
    actor.require(Permission.RESPOND)
    waiting = col(Pause.closed_at).is_(None) & col(Pause.in_inbox) & pauses_for(actor)
    return waiting if label is None else waiting & (col(Pause.label) == label)
