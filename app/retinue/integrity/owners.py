"""Which agent an audit entry is about, by the first word of its action."""

from collections.abc import Callable

from sqlalchemy import BindParameter, Executable, bindparam, func
from sqlmodel import col, select

from retinue.agents.tables import AgentRow
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.runtime.tables import Conversation, Pause, Run

_Owner = Callable[[Session, str, Document], int | None]

_TARGET: BindParameter[str] = bindparam("target")
_LIVING = select(AgentRow.key).where(AgentRow.id == _TARGET, col(AgentRow.deleted_at).is_(None))
_LATEST = select(func.max(AgentRow.key)).where(AgentRow.id == _TARGET)


def _agent(session: Session, agent_id: str) -> int | None:
    """An entry may be written once the agent is a tombstone."""
    key: int | None = session.run(_LIVING, target=agent_id).scalar() or session.run(_LATEST, target=agent_id).scalar()
    return key


def _by(query: Executable) -> _Owner:
    return lambda session, target, _: session.run(query, target=target).scalar()


_OWNERS: dict[str, _Owner] = {
    **dict.fromkeys(("agent", "grant", "api_key", "embed_key", "suite"), lambda session, id, _: _agent(session, id)),
    "deleted_agent": lambda session, _, details: int(details["key"]),
    "channel": lambda session, target, _: _agent(session, target.partition("/")[0]),
    **dict.fromkeys(("task", "secret_proposal"), lambda session, _, details: _agent(session, details["agent"])),
    "run": _by(select(Run.agent_key).where(Run.id == _TARGET)),
    "pause": _by(select(Run.agent_key).join(Pause, col(Pause.run_id) == Run.id).where(Pause.id == _TARGET)),
    "conversation": _by(select(Conversation.agent_key).where(Conversation.id == _TARGET)),
}


def owner_of(session: Session, action: str, target: str, details: Document) -> int | None:
    owner = _OWNERS.get(action.partition(".")[0])
    return owner(session, target, details) if owner else None
