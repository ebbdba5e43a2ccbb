"""One head that stands for the whole log, to be kept elsewhere."""

import re
from datetime import datetime

from sqlalchemy import exists, or_
from sqlmodel import col, select

from retinue.audit.chains import AGENT_PREFIX, INSTANCE, chain_of
from retinue.audit.links import anchor
from retinue.audit.tables import Anchor, ChainHead
from retinue.core.actor import Actor, Permission
from retinue.core.db import Database, Session
from retinue.core.problems import Code, refusal
from retinue.integrity.anchors import holds
from retinue.runtime.tables import Run

BATCH = 500

_ANCHORS_IT = col(Anchor.subject) == ChainHead.chain
# The range, which holds in any collation, keeps the query away from the heads of conversations.
_OF_AN_AGENT = col(ChainHead.chain).between("agent", "agenu") & col(ChainHead.chain).startswith(AGENT_PREFIX)
_AS_IT_IS = col(Anchor.subject_position) == ChainHead.position


async def take_head(database: Database, actor: Actor, previous: str | None = None) -> str:
    """Anchor all that has moved, from the bottom up, and return the head of the instance's chain."""
    actor.require(Permission.ADMINISTER)
    if previous is not None and not await database.read(has_head, *parse_head(previous, "previous")):
        raise refusal(Code.CONFLICT, "The log no longer has that head. Keep it, and verify with it.", "previous")
    await database.write(_anchor_conversations)
    await anchor_agents(database)
    head = await database.read(lambda session: session.get(ChainHead, INSTANCE))
    if head is None:
        raise refusal(Code.UNAVAILABLE, "The log has lost its head. `retinue audit verify` says more.")
    return f"{head.position}:{head.mac}"


def has_head(session: Session, position: int, mac: str) -> bool:
    head = session.get(ChainHead, INSTANCE)
    return head is not None and holds(session, head, position, mac)


def parse_head(text: str, path: str = "head") -> tuple[int, str]:
    if match := re.fullmatch(r"([1-9][0-9]{0,17}):([0-9a-f]{64})", text.strip()):
        return int(match[1]), match[2]
    raise refusal(Code.INVALID, "This is not a head. One is a number, a colon and 64 hexadecimal digits.", path)


async def anchor_agents(database: Database, unless_since: datetime | None = None) -> None:
    """Anchor each agent's head that has moved in the instance's chain.

    An agent that has an anchor from after `unless_since` is skipped.
    """
    enough = or_(_AS_IT_IS, col(Anchor.created_at) > unless_since) if unless_since else _AS_IT_IS
    moved = select(ChainHead).where(_OF_AN_AGENT, ~exists().where(_ANCHORS_IT, enough))

    def find(session: Session, after: str) -> list[ChainHead]:
        return list(session.exec(moved.where(ChainHead.chain > after).order_by(ChainHead.chain).limit(BATCH)))

    def add(session: Session, heads: list[ChainHead]) -> None:
        for head in heads:
            anchor(session, INSTANCE, head.chain, head.position, head.mac)

    after = "agent"
    while heads := await database.read_slowly(find, after):
        await database.write(add, heads)
        after = heads[-1].chain


def _anchor_conversations(session: Session) -> None:
    """Anchor the conversations that have a run under way. Any other was anchored when its last run ended."""
    under_way = select(ChainHead, Run.agent_key).join(Run, col(Run.conversation_id) == ChainHead.chain)
    query = under_way.where(col(Run.finished_at).is_(None), ~exists().where(_ANCHORS_IT, _AS_IT_IS))
    for head, agent_key in session.exec(query).all():
        anchor(session, chain_of(agent_key), head.chain, head.position, head.mac)
