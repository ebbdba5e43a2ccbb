from sqlalchemy import insert
from sqlmodel import col, select

from retinue.audit.tables import AuditEntry
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.canonical import Json
from retinue.core.db import Session
from retinue.core.paging import MAX_INT, Page, Window

_INSERT = insert(AuditEntry)


def record(session: Session, actor: Actor, action: str, target: str, /, **details: Json) -> None:
    """Note a change in the transaction that makes it. Details name what changed, never a secret's value."""
    session.run(
        _INSERT,
        created_at=clock.now(),
        user_id=actor.user_id,
        actor=actor.label,
        action=action,
        target=target,
        details=details,
    )


def list_entries(session: Session, actor: Actor, window: Window) -> Page[AuditEntry]:
    actor.require(Permission.ADMINISTER)
    (before,) = window.start(MAX_INT)
    query = select(AuditEntry).where(AuditEntry.id < before).order_by(col(AuditEntry.id).desc())
    return window.page(session.exec(query.limit(window.limit)).all(), lambda entry: (entry.id,))
