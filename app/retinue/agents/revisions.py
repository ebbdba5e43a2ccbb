"""Reading an agent's history."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import tuple_
from sqlmodel import col, select

from retinue.agents.heads import SavedAgent
from retinue.agents.stored import Stored, documents
from retinue.agents.tables import RevisionRow
from retinue.core.db import Session
from retinue.core.paging import Page, Window
from retinue.core.problems import Code, refusal
from retinue.spec.config import upgrade
from retinue.spec.diff import Change, diff


@dataclass(frozen=True)
class Revision:
    number: int
    author: str
    note: str | None
    created_at: datetime
    stored: Stored


def _revision(row: RevisionRow) -> Revision:
    stored = Stored(row.agent_key, upgrade(row.document, row.schema_version), row.files)
    return Revision(row.number, row.author, row.note, row.created_at, stored)


def get_revision(session: Session, agent: SavedAgent, number: int) -> Revision:
    if not 1 <= number <= agent.revision:
        raise refusal(Code.NOT_FOUND, f'"{agent.id}" has no revision {number}.', "revision")
    return _revision(session.get_one(RevisionRow, (agent.key, number)))


def revision_pages(session: Session, wanted: Sequence[tuple[SavedAgent, Window]]) -> list[Page[Revision]]:
    """Newest first. Revisions are numbered without gaps, so one query fetches the pages of many agents."""
    spans = []
    for agent, window in wanted:
        before = min(window.start(agent.revision + 1)[0], agent.revision + 1)
        spans.append([(agent.key, number) for number in range(before - 1, max(before - 1 - window.limit, 0), -1)])
    keys = [key for span in spans for key in span]
    query = select(RevisionRow).where(
        col(RevisionRow.agent_key).in_({agent.key for agent, _ in wanted}),
        col(RevisionRow.number).in_({number for _, number in keys}),
        tuple_(col(RevisionRow.agent_key), col(RevisionRow.number)).in_(keys),
    )
    found = {(row.agent_key, row.number): _revision(row) for row in session.exec(query)}
    return [
        window.page([found[key] for key in span if key in found], lambda revision: (revision.number,))
        for span, (_, window) in zip(spans, wanted, strict=True)
    ]


def compare_revisions(session: Session, agent: SavedAgent, before: int, after: int) -> list[Change]:
    return diff(*documents(session, [get_revision(session, agent, number).stored for number in (before, after)]))
