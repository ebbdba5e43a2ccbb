"""Checking the whole log while servers write to it.

Each batch is read from one snapshot of the database, and nothing is carried from one to the next but a link that has
been checked. So neither a write nor a sweep in between can look like a break.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sqlalchemy import String, cast, exists, literal, or_, text
from sqlmodel import col, select

from retinue.agents.tables import AgentRow
from retinue.audit.chains import AGENT_PREFIX, INSTANCE
from retinue.audit.links import TABLES, Link, links_between
from retinue.audit.tables import AuditEntry, ChainHead
from retinue.conversations.tables import Conversation
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import text_hash
from retinue.core.db import Database, Session
from retinue.integrity.anchors import holds, loose_anchors
from retinue.integrity.conversations import check_conversation
from retinue.integrity.findings import Break, BreakKind, Broken, Verification, Walk, checkpoint_of
from retinue.integrity.heads import parse_head
from retinue.runtime.tables import PinnedText, Run, TextUse

# How many of each one batch holds.
LINKS = 500
CONVERSATIONS = 100

_CHAIN = col(ChainHead.chain)
_SHARED = or_(_CHAIN == INSTANCE, _CHAIN.startswith(AGENT_PREFIX))
AGENTS_CHAIN = literal(AGENT_PREFIX) + cast(col(AgentRow.key), String)


async def verify_log(database: Database, actor: Actor, head: str | None = None) -> Verification:
    """Check every chain, and return what was found.

    With a `head` from `take_head`, check too that the log still has it.
    """
    actor.require(Permission.ADMINISTER)
    return await asyncio.to_thread(_verify, database, None if head is None else parse_head(head))


def _verify(database: Database, kept: tuple[int, str] | None) -> Verification:
    tally = Verification()
    # From the bottom up, so that a chain's own break is named before an anchor that misses it.
    for ids in _pages(database, col(Conversation.id)):
        with _snapshot(database) as session:
            for conversation_id in ids:
                tally.chains += 1
                with tally.checking(conversation_id):
                    check_conversation(session, conversation_id, tally)
    for hashes in _pages(database, col(PinnedText.hash)):
        with _snapshot(database) as session:
            for found in _edited_snapshots(session, hashes):
                tally.note(found)
    with _snapshot(database) as session:
        for found in _strays(session):
            tally.note(found)
    for chains in _pages(database, _CHAIN, _SHARED):
        for chain in chains:
            tally.chains += 1
            with tally.checking(chain):
                _check_shared(database, chain, tally)
    with _snapshot(database) as session:
        with tally.checking(INSTANCE):
            _check_root(session, kept)
        tally.breaks = [_named(session, found) for found in tally.breaks]
    return tally


@contextmanager
def _snapshot(database: Database) -> Iterator[Session]:
    with database.reading() as session:
        if not database.is_sqlite:  # On SQLite every transaction reads one snapshot anyway.
            session.run(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
        yield session


def _pages(database: Database, key: Any, *conditions: Any) -> Iterator[Sequence[str]]:
    page: Sequence[str] = []
    while True:
        with database.reading() as session:
            query = select(key).where(*conditions, *([key > page[-1]] if page else []))
            page = session.exec(query.order_by(key).limit(CONVERSATIONS)).all()
        if not page:
            return
        yield page


def _check_shared(database: Database, chain: str, tally: Verification) -> None:
    walk = Walk(database.keyring, chain, tally)
    while True:
        with _snapshot(database) as session:
            if (head := session.get(ChainHead, chain)) is None:
                raise Broken(chain, None, BreakKind.CUT, "Its head is gone.")
            checkpoint = checkpoint_of(database.keyring, head)
            walk.skip_to(checkpoint)
            last = walk.head.position + LINKS
            links = links_between(session, chain, walk.head.position + 1, last)
            for link in links:
                walk.step(link.position, link.values["mac"], link.content, _name(link))
            for found in loose_anchors(session, chain, links):
                tally.note(found)
            if walk.head.position == last:
                continue
            if beyond := _first_link(session, chain, above=last):
                walk.step(beyond.position, None, None, _name(beyond))
            walk.end(head)
            if (first := _first_link(session, chain)) and first.position <= checkpoint.swept:
                raise Broken(chain, first.position, BreakKind.ADDED, f"{_name(first)} is not a link of the chain.")
            return


def _first_link(session: Session, chain: str, above: int | None = None) -> Link | None:
    links = []
    for table in TABLES:
        query = select(table).where(table.chain == chain, *([] if above is None else [table.position > above]))
        links += [Link(table, row) for row in session.run(query.order_by(col(table.position)).limit(1)).mappings()]
    return min(links, key=lambda link: link.position, default=None)


def _name(link: Link) -> str:
    if link.table is AuditEntry:
        return f"Audit entry {link.values['id']} ({link.values['action']})"
    return f"The {'checkpoint' if link.values['swept'] else 'anchor'} of {link.values['subject']}"


def _edited_snapshots(session: Session, hashes: Sequence[str]) -> Iterator[Break]:
    """Yield a break for each run whose snapshot has a text that no longer matches its hash.

    An event vouches for the hash of its run's snapshot, and the snapshot for the hashes of the texts that it names.
    """
    for digest in hashes:
        stored = session.exec(select(PinnedText.text).where(PinnedText.hash == digest)).first()
        if stored is None or (isinstance(stored, str) and text_hash(stored) == digest):
            continue
        naming = select(TextUse.snapshot_hash).where(TextUse.hash == digest)
        uses_it = or_(col(Run.snapshot_hash) == digest, col(Run.snapshot_hash).in_(naming))
        for run_id, chain in session.exec(select(Run.id, Run.conversation_id).where(uses_it).limit(CONVERSATIONS)):
            yield Break(chain, None, BreakKind.EDITED, f"The snapshot of run {run_id} is not as it was stored.")


def _strays(session: Session) -> Iterator[Break]:
    """Find what no walk comes to: what has no head, a run with no snapshot, and a head with no conversation."""
    headless = [select(t.chain).where(~exists().where(_SHARED, col(t.chain) == _CHAIN)).distinct() for t in TABLES]
    for query in (*headless, select(AGENTS_CHAIN).where(~exists().where(_CHAIN == AGENTS_CHAIN))):
        for chain in session.exec(query.limit(CONVERSATIONS)).all():
            yield Break(chain, None, BreakKind.CUT, "Its head is gone.")
    unpinned = select(Run.id, Run.conversation_id).where(~exists().where(col(PinnedText.hash) == Run.snapshot_hash))
    for run_id, chain in session.exec(unpinned.limit(CONVERSATIONS)).all():
        yield Break(chain, None, BreakKind.EDITED, f"The snapshot of run {run_id} is gone.")
    emptied = select(ChainHead.chain).where(~_SHARED, ~exists().where(col(Conversation.id) == _CHAIN))
    for chain in session.exec(emptied.limit(CONVERSATIONS)).all():
        yield Break(chain, 1, BreakKind.CUT, "All of it is gone, and no sweep removed it.")


def _check_root(session: Session, kept: tuple[int, str] | None) -> None:
    if (head := session.get(ChainHead, INSTANCE)) is None:
        raise Broken(INSTANCE, None, BreakKind.CUT, "Its head is gone.")
    if kept and not holds(session, head, *kept):
        message = "It does not have the head that was kept. It was set back, or that head is another installation's."
        raise Broken(INSTANCE, min(kept[0], head.position + 1), BreakKind.CUT, message)


def _named(session: Session, found: Break) -> Break:
    """Return the break with its chain named for people, who know an agent by its id and not by its key."""
    key = found.chain.removeprefix(AGENT_PREFIX)
    if found.chain == INSTANCE:
        return found
    if key == found.chain:
        return replace(found, chain=f"conversation {found.chain}")
    agent_id = session.exec(select(AgentRow.id).where(found.chain == AGENTS_CHAIN)).first()
    return replace(found, chain=f"agent {agent_id or f'#{key}'}")
