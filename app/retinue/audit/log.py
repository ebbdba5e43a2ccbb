import json

from sqlmodel import col, select

from retinue.audit.chains import chain_of
from retinue.audit.hooks import owner_of
from retinue.audit.links import add_link
from retinue.audit.tables import AuditEntry
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Json
from retinue.core.db import Session
from retinue.core.db.paging import MAX_INT, Page, Window


def record(session: Session, actor: Actor, action: str, target: str, /, **details: Json) -> None:
    """Note a change in the transaction that makes it. Details name what changed, never a secret's value."""
    add_link(
        session,
        AuditEntry,
        chain_of(owner_of(session, action, target, details)),
        user_id=actor.user_id,
        actor=actor.label,
        action=action,
        target=target,
        details=json.loads(json.dumps(details)),  # What is signed must be what is read back.
    )


def list_entries(session: Session, actor: Actor, window: Window) -> Page[AuditEntry]:
    actor.require(Permission.ADMINISTER)
    (before,) = window.start(MAX_INT)
    query = select(AuditEntry).where(AuditEntry.id < before).order_by(col(AuditEntry.id).desc())
    return window.page(session.exec(query.limit(window.limit)).all(), lambda entry: (entry.id,))
