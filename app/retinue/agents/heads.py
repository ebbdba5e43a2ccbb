"""Reading saved agents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from typing import Any

from sqlalchemy import Row, Select, bindparam, func, select, tuple_
from sqlmodel import col

from retinue.agents import search
from retinue.agents.stored import Stored
from retinue.agents.tables import AgentRow
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.paging import MAX_PAGE, Page, Window
from retinue.core.problems import Code, refusal
from retinue.spec.config import upgrade


@dataclass(frozen=True)
class SavedAgent:
    key: int
    id: str
    revision: int
    is_default: bool
    position: str
    created_at: datetime
    updated_at: datetime
    updated_by: str
    stored: Stored
    managed: bool = False
    live_version: int | None = None

    @property
    def name(self) -> str:
        return str(self.stored.fields["name"])

    @property
    def description(self) -> str:
        return str(self.stored.fields.get("description", ""))


class Lock(Enum):
    """Row locks on PostgreSQL. On SQLite a writer has the whole database to itself."""

    NONE = auto()
    KEEP = auto()  # The agent can't be changed or deleted until the transaction ends.
    CHANGE = auto()


def _lockings(query: Select[Any]) -> dict[Lock, Select[Any]]:
    return {Lock.NONE: query, Lock.KEEP: query.with_for_update(read=True), Lock.CHANGE: query.with_for_update()}


_COLUMNS = (
    "key id revision is_default position created_at updated_at updated_by managed live_version "
    "schema_version document files"
)
_ALL: Select[Any] = select(*(getattr(AgentRow, name) for name in _COLUMNS.split()))
_BY_ID = _lockings(_ALL.where(col(AgentRow.id) == bindparam("id"), col(AgentRow.deleted_at).is_(None)))
_DEFAULT = _lockings(_ALL.where(col(AgentRow.is_default).is_not(None)))
_PAGE = (
    _ALL.where(tuple_(col(AgentRow.position), col(AgentRow.key)) > tuple_(bindparam("position"), bindparam("key")))
    .order_by(col(AgentRow.position), col(AgentRow.key))
    .limit(bindparam("limit"))
)


def _saved(row: Row[*tuple[Any, ...]]) -> SavedAgent:
    key, name, revision, is_default, place, created, updated, author, managed, live, schema, document, files = row
    stored = Stored(key, upgrade(document, schema), files)
    return SavedAgent(key, name, revision, bool(is_default), place, created, updated, author, stored, managed, live)


def find_agent(session: Session, actor: Actor, agent_id: str, lock: Lock = Lock.NONE) -> SavedAgent | None:
    row = session.run(_BY_ID[lock], id=agent_id).first()
    reads_itself = row and row.key == actor.agent_key and lock is Lock.NONE
    if not reads_itself:
        actor.require(Permission.EDIT if lock is Lock.CHANGE else Permission.READ)
    return _saved(row) if row else None


def get_agent(session: Session, actor: Actor, agent_id: str, lock: Lock = Lock.NONE) -> SavedAgent:
    if agent := find_agent(session, actor, agent_id, lock):
        return agent
    raise refusal(Code.NOT_FOUND, f'There is no agent "{agent_id}".')


def default_agent(session: Session, actor: Actor, lock: Lock = Lock.NONE) -> SavedAgent:
    actor.require(Permission.READ)
    # On PostgreSQL a query that waited for the old default's row finds none, and the next finds the new one.
    return _saved(session.run(_DEFAULT[lock]).first() or session.run(_DEFAULT[lock]).one())


def agents_by_key(session: Session, actor: Actor, keys: Sequence[int]) -> list[SavedAgent | None]:
    actor.require(Permission.READ)
    rows = session.run(_ALL.where(col(AgentRow.key).in_(keys), col(AgentRow.deleted_at).is_(None)))
    found = {row.key: _saved(row) for row in rows}
    return [found.get(key) for key in keys]


def list_agents(session: Session, actor: Actor, window: Window, text: str | None = None) -> Page[SavedAgent]:
    """The default agent first, then by name."""
    actor.require(Permission.READ)
    position, key = window.start("", 0)
    query = _PAGE.where(*search.conditions(session, text)) if text else _PAGE
    rows = session.run(query, position=position, key=key, limit=window.limit)
    return window.page([_saved(row) for row in rows], lambda agent: (agent.position, agent.key))


def every_agent(session: Session, actor: Actor) -> Iterator[SavedAgent]:
    after = None
    while (page := list_agents(session, actor, Window(MAX_PAGE, after))).items:
        yield from page.items
        after = page.end_cursor


def count_agents(session: Session, actor: Actor, text: str | None = None) -> int:
    actor.require(Permission.READ)
    query = select(func.count()).where(col(AgentRow.position).is_not(None), *search.conditions(session, text or ""))
    return int(session.run(query).scalar_one())
