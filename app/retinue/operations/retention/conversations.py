"""Sweeping an agent's idle conversations."""

import logging
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import exists, or_, text, tuple_
from sqlmodel import col, select

from retinue.conversations.tables import NOT_STAFFS, Conversation
from retinue.core.db import Database, Session
from retinue.integrity.conversations import check_conversation
from retinue.integrity.findings import Verification
from retinue.runtime.removal import is_needed, lock_family, remove_family
from retinue.runtime.tables import Run

BATCH = 200

_HAS_PARENT = exists().where(col(Run.conversation_id) == Conversation.id, col(Run.parent_id).is_not(None))
_IS_ROOT = or_(~col(Conversation.delegated), ~_HAS_PARENT)
_NOT_STAFFS = text(NOT_STAFFS)
_ORDER = (col(Conversation.updated_at), col(Conversation.id))

log = logging.getLogger(__name__)


async def sweep_conversations(database: Database, agent_key: int, cutoff: datetime, staffs_too: bool) -> int:
    """One to a transaction, with those of its child runs. Returns how many went in all."""
    idle = select(*_ORDER).where(Conversation.agent_key == agent_key, Conversation.updated_at < cutoff, _IS_ROOT)
    idle = (idle if staffs_too else idle.where(_NOT_STAFFS)).order_by(*_ORDER).limit(BATCH)

    def find(session: Session, page: Sequence[tuple[datetime, str]]) -> Sequence[tuple[datetime, str]]:
        return session.exec(idle.where(tuple_(*_ORDER) > tuple(page[-1])) if page else idle).all()

    count = 0
    page = await database.read_slowly(find, [])
    while page:
        for _, conversation_id in page:
            count += await database.write(_sweep, conversation_id, agent_key, cutoff)
        page = await database.read_slowly(find, page)
    return count


def _sweep(session: Session, conversation_id: str, agent_key: int, cutoff: datetime) -> int:
    family = lock_family(session, conversation_id)
    if not family or family[0].agent_key != agent_key:
        return 0
    ids = [member.id for member in family]
    if is_needed(session, ids) or not all(_is_idle(session, member, cutoff) for member in family):
        return 0
    remove_family(session, family)
    return len(ids)


def _is_idle(session: Session, conversation: Conversation, cutoff: datetime) -> bool:
    """By its signed events. Otherwise a sweep could be made to remove anything, and to vouch for that."""
    tally = Verification()
    with tally.checking(conversation.id):
        latest = check_conversation(session, conversation.id, tally)
        return max(conversation.updated_at, latest or conversation.updated_at) < cutoff
    log.warning("Conversation %s is not swept, because its log is broken: %s", conversation.id, tally.breaks[0].message)
    return False
