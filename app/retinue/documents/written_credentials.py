"""Credentials that are written into the arguments or the address of a server or an application."""

import logging

from sqlmodel import select

from retinue.catalog.mcp.store import update_server
from retinue.catalog.mcp.tables import ServerRow
from retinue.catalog.programs.application_store import update_application
from retinue.catalog.programs.placeholders import ARGUMENT
from retinue.catalog.programs.tables import ApplicationRow
from retinue.catalog.secrets.placeholders import take_out
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.problems import Refused
from retinue.documents import applied
from retinue.documents.kinds import KINDS

log = logging.getLogger(__name__)


def seal_stored_credentials(session: Session, actor: Actor) -> None:
    """Seal those that an earlier release stored in the open. A migration can't, since it has no key."""
    found = [
        *(("McpServer", row.id, update_server) for row in session.exec(select(ServerRow)) if take_out(row.settings)[1]),
        *(
            ("Program", row.name, update_application)
            for row in session.exec(select(ApplicationRow))
            if take_out(row.definition, ARGUMENT)[1]
        ),
    ]
    for kind_name, name, update in found:
        kind = KINDS[kind_name]
        before = kind.read(session, actor, name)
        assert before
        try:
            with session.begin_nested():
                update(session, actor, name, before.revision, {})
        except Refused as refused:
            log.warning('The %s "%s" seems to hold a credential that could not be sealed: %s', kind.noun, name, refused)
            continue
        applied.follow_rewrite(session, kind, name, before, actor)
        log.warning('Sealed a credential of the %s "%s". Viewers could see it, so replace it.', kind.noun, name)
