"""Reading an agent's history.

Its revisions need not begin at 1, and may have gaps: the numbers that are left out belong to deleted namesakes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any

from sqlalchemy import Select, func, tuple_
from sqlmodel import col, select

from retinue.agents.heads import SavedAgent
from retinue.agents.stored import Stored, documents
from retinue.agents.tables import RevisionRow
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.db.paging import MAX_INT, Page, Window
from retinue.core.problems import Code, refusal
from retinue.spec.config import upgrade
from retinue.spec.diff import Change, diff


@dataclass(frozen=True)
class RevisionEntry:
    """A line of the history. It has no config, since a page of those can be very large."""

    agent_key: int
    number: int
    author: str
    note: str | None
    created_at: datetime


@dataclass(frozen=True)
class Revision(RevisionEntry):
    stored: Stored


_ENTRIES: Select[Any] = Select(*(getattr(RevisionRow, field.name) for field in fields(RevisionEntry)))


def _revision(row: RevisionRow) -> Revision:
    stored = Stored(row.agent_key, upgrade(row.document, row.schema_version), row.files)
    return Revision(row.agent_key, row.number, row.author, row.note, row.created_at, stored)


def _find(session: Session, agent: SavedAgent, number: int) -> RevisionRow | None:
    return session.get(RevisionRow, (agent.key, number)) if agent.first_revision <= number <= agent.revision else None


def has_revision(session: Session, agent: SavedAgent, number: int) -> bool:
    return number == agent.revision or _find(session, agent, number) is not None


def get_revision(session: Session, agent: SavedAgent, number: int) -> Revision:
    if row := _find(session, agent, number):
        return _revision(row)
    raise refusal(Code.NOT_FOUND, f'"{agent.id}" has no revision {number}.', "revision")


def stored_revision(session: Session, agent_key: int, number: int) -> Stored:
    """Return a revision that is known to exist, also of an agent that has been deleted."""
    return _revision(session.get_one(RevisionRow, (agent_key, number))).stored


def revision_before(session: Session, agent: SavedAgent, number: int) -> int:
    """Return the number of the revision that came before this one, or of the first if none did."""
    earlier = RevisionRow.agent_key == agent.key, RevisionRow.number < min(number, MAX_INT)
    return session.exec(select(func.max(RevisionRow.number)).where(*earlier)).one() or agent.first_revision


def count_revisions(session: Session, agents: Sequence[SavedAgent]) -> list[int]:
    key = col(RevisionRow.agent_key)
    query = select(key, func.count()).where(key.in_({agent.key for agent in agents})).group_by(key)
    counts = dict(session.exec(query).all())
    return [counts.get(agent.key, 0) for agent in agents]


def revision_pages(session: Session, wanted: Sequence[tuple[SavedAgent, Window]]) -> list[Page[RevisionEntry]]:
    """Return a page of revisions for each agent, newest first. Agents that ask for the same window share one query."""
    key = col(RevisionRow.agent_key)
    number = col(RevisionRow.number)
    found: dict[tuple[int, Window], list[RevisionEntry]] = {(agent.key, window): [] for agent, window in wanted}
    for window in {window for _, window in wanted}:
        keys = [agent_key for agent_key, its_window in found if its_window == window]
        rank = func.row_number().over(partition_by=key, order_by=number.desc()).label("rank")
        ranked = select(key, number, rank).where(key.in_(keys), number < window.start(MAX_INT)[0]).subquery()
        shown = select(ranked.c.agent_key, ranked.c.number).where(ranked.c.rank <= window.limit)
        for row in session.run(_ENTRIES.where(tuple_(key, number).in_(shown)).order_by(number.desc())):
            found[row.agent_key, window].append(RevisionEntry(*row))
    return [window.page(found[agent.key, window], lambda revision: (revision.number,)) for agent, window in wanted]


def configs_of(session: Session, entries: Sequence[RevisionEntry]) -> list[tuple[Stored, Document]]:
    """Return the config of each revision, as it is stored and as a whole document."""
    wanted = [(entry.agent_key, entry.number) for entry in entries]
    query = select(RevisionRow).where(
        col(RevisionRow.agent_key).in_({key for key, _ in wanted}),
        col(RevisionRow.number).in_({number for _, number in wanted}),
        tuple_(col(RevisionRow.agent_key), col(RevisionRow.number)).in_(wanted),
    )
    found = {(row.agent_key, row.number): _revision(row).stored for row in session.exec(query)}
    configs = [found[key] for key in wanted]
    return list(zip(configs, documents(session, configs), strict=True))


def compare_revisions(session: Session, agent: SavedAgent, before: int, after: int) -> list[Change]:
    return diff(*documents(session, [get_revision(session, agent, number).stored for number in (before, after)]))
