"""Checking that what was anchored is still there, or was swept."""

from collections.abc import Iterator, Sequence

from sqlalchemy import func
from sqlmodel import col, select

from retinue.audit.chains import AGENT_PREFIX, Checkpoint
from retinue.audit.links import Link, links_between
from retinue.audit.tables import Anchor, ChainHead
from retinue.conversations.tables import PostedMessage
from retinue.core.db import Session
from retinue.integrity.findings import Break, BreakKind
from retinue.runtime.tables import Event, Run


def loose_anchors(session: Session, chain: str, links: Sequence[Link]) -> Iterator[Break]:
    """Yield a break for each anchor among the links whose subject is gone or changed, and was not swept.

    A checkpoint that excuses an anchor is a later link of the same chain, so it is checked in its turn.
    """
    anchors = [link.values for link in links if link.table is Anchor and not link.values["swept"]]
    if not anchors:
        return
    subjects = {anchor["subject"] for anchor in anchors}
    heads = {head.chain: head for head in session.exec(select(ChainHead).where(col(ChainHead.chain).in_(subjects)))}
    checkpoints = select(Anchor.subject, func.max(Anchor.subject_position)).group_by(col(Anchor.subject))
    swept = dict(
        session.exec(
            checkpoints.where(col(Anchor.subject).in_(subjects), col(Anchor.swept), Anchor.chain == chain)
        ).all()
    )
    events = select(Run.conversation_id, Event.position, Event.mac).join(Run, col(Run.id) == Event.run_id)
    macs = {anchor["subject_mac"] for anchor in anchors}
    held = set(map(tuple, session.run(events.where(col(Run.conversation_id).in_(subjects), col(Event.mac).in_(macs)))))
    posted = select(PostedMessage.conversation_id, PostedMessage.position, PostedMessage.mac)
    held |= set(map(tuple, session.run(posted.where(col(PostedMessage.conversation_id).in_(subjects)))))
    for anchor in anchors:
        subject = anchor["subject"]
        position = anchor["subject_position"]
        mac = anchor["subject_mac"]
        link = (subject, position, mac)
        head = heads.get(subject)
        if head is None and swept.get(subject, 0) < position:
            yield Break(subject, 1, BreakKind.CUT, "All of it is gone, and no sweep removed it.")
        elif head and not (holds(session, head, position, mac) if subject.startswith(AGENT_PREFIX) else link in held):
            message = f"It no longer has link {position:,} as that was anchored."
            yield Break(subject, min(position, head.position + 1), BreakKind.CUT, message)


def holds(session: Session, head: ChainHead, position: int, mac: str) -> bool:
    """Tell whether an agent's chain or the instance's has that link, or had it until a sweep."""
    checkpoint = Checkpoint.of(session.database.keyring, head)
    if checkpoint and position <= checkpoint.swept:
        return True
    return any(link.values["mac"] == mac for link in links_between(session, head.chain, position, position))
