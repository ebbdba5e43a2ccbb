"""Keeps `profile.reports_to` free of cycles. The field names an id, which need not be any agent's."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import bindparam, func, select
from sqlmodel import col

from retinue.agents.heads import hidden_ids
from retinue.agents.tables import AgentRow
from retinue.auth.share_rule import permitted
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused
from retinue.spec.config import AgentConfig

PATH = "profile.reports_to"
MANAGER = col(AgentRow.document)["profile", "reports_to"].as_string()
_MANAGER_OF = select(MANAGER).where(col(AgentRow.id) == bindparam("id"), col(AgentRow.deleted_at).is_(None))
_POSTPONED = "reporting lines to check"
_MAX_IDS_SHOWN = 8


def check_line(session: Session, actor: Actor, agent_id: str, before: AgentConfig | None, after: AgentConfig) -> None:
    """Refuse a change of manager that makes a cycle. Call this after the head is written."""
    if after.profile.reports_to in (None, before and before.profile.reports_to):
        return
    if _POSTPONED in session.info:
        session.info[_POSTPONED].append(agent_id)
    elif found := cycles(session, actor, [agent_id]):
        raise Refused(*found.values())


@contextmanager
def postponed(session: Session) -> Iterator[list[str]]:
    """Put off the check for cycles during several saves, of which only the outcome counts.

    The caller passes the ids that this collects to `cycles`.
    """
    session.info[_POSTPONED] = moved = list[str]()
    try:
        yield moved
    finally:
        del session.info[_POSTPONED]


def cycles(session: Session, actor: Actor, agent_ids: Iterable[str]) -> dict[str, Problem]:
    """Return a problem for each cycle, keyed by the first of these agents that is on it."""
    found: dict[str, Problem] = {}
    moved = dict.fromkeys(agent_ids)
    seen = set[str]()
    if moved:
        # If two saves each close half of a cycle, this lets the second see the first.
        session.take_turns(PATH)
    for start in moved:
        line: list[str] = []
        above: str | None = start
        while above and above not in seen:
            seen.add(above)
            line.append(above)
            above = session.run(_MANAGER_OF, id=above).scalar()
        ring = line[line.index(above) :] if above in line else []
        if culprit := next((name for name in ring if name in moved), None):
            ring = ring[ring.index(culprit) :] + ring[: ring.index(culprit)]
            found[culprit] = _cycle(ring, hidden_ids(session, actor, ring))
    return found


def is_missing(session: Session, agent_id: str) -> bool:
    return session.run(_MANAGER_OF, id=agent_id).first() is None


def count_reports(session: Session, actor: Actor | None, agent_id: str) -> int:
    return int(
        session.run(select(func.count()).where(agent_id == MANAGER, permitted(actor, AgentRow.key))).scalar_one()
    )


def _cycle(ring: list[str], hidden: set[str]) -> Problem:
    if len(ring) == 1:
        return Problem(Code.INVALID, "An agent can't report to itself.", PATH)
    if hidden:
        return Problem(Code.INVALID, "This makes a cycle, through an agent that is not shared with you.", PATH)
    shown = ring if len(ring) <= _MAX_IDS_SHOWN else [*ring[:_MAX_IDS_SHOWN], "…"]
    return Problem(Code.INVALID, f"This makes a cycle: {' → '.join([*shown, ring[0]])}.", PATH)
