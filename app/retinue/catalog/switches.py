"""Turning a catalog entry on or off for everyone, and restricting it to agents with a grant."""

from retinue.audit.log import record
from retinue.catalog.changes import begin_change
from retinue.catalog.current import current_catalog
from retinue.catalog.entries import EntryKind
from retinue.catalog.tables import Switch
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.db.revisions import revise


def set_switch(
    session: Session,
    actor: Actor,
    kind: EntryKind,
    name: str,
    expected_revision: int,
    enabled: bool | None = None,
    restricted: bool | None = None,
) -> None:
    begin_change(session, actor)
    entry = current_catalog(session).entry(kind, name)
    session.insert_new(Switch(kind=kind, name=name, enabled=entry.enabled, restricted=entry.restricted))
    values = {
        "enabled": entry.enabled if enabled is None else enabled,
        "restricted": entry.restricted if restricted is None else restricted,
    }
    revise(session, session.get_one(Switch, (kind, name)), expected_revision, **values)
    record(session, actor, f"{kind}.switch", name, **values)
