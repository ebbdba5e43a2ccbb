"""Credentials that are written into the arguments or the address of a server or an application."""

import logging
from collections.abc import Callable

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
from retinue.documents.kinds.base import Kind

log = logging.getLogger(__name__)


def seal_stored_credentials(session: Session, actor: Actor) -> None:
    """Seal the credentials that an earlier release stored in the open. A migration can't, since it has no key."""
    for server in session.exec(select(ServerRow)).all():
        if take_out(server.settings)[1]:
            _save_again(session, actor, KINDS["McpServer"], server.id, update_server)
    for application in session.exec(select(ApplicationRow)).all():
        if take_out(application.definition, ARGUMENT)[1]:
            _save_again(session, actor, KINDS["Program"], application.name, update_application)


def _save_again(session: Session, actor: Actor, kind: Kind, name: str, update: Callable[..., object]) -> None:
    before = kind.read(session, actor, name)
    assert before
    try:
        with session.begin_nested():
            update(session, actor, name, before.revision, {})
    except Refused as refused:
        log.warning('The %s "%s" seems to hold a credential that could not be sealed: %s', kind.noun, name, refused)
        return
    applied.follow_rewrite(session, actor, kind, name, before)
    log.warning('Sealed a credential of the %s "%s". Viewers could see it, so replace it.', kind.noun, name)
