"""The secrets that agents bind."""

from sqlmodel import col, select

from retinue.agents.tables import AgentRow
from retinue.auth.share_rule import permitted
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.spec.environment import Environment


def bound_secrets(session: Session) -> set[str]:
    stored = session.exec(select(col(AgentRow.document)["environment"]).where(col(AgentRow.deleted_at).is_(None)))
    return {ref.secret for fields in stored if fields for ref in Environment.model_validate(fields).bindings().values()}


def wanted_user_secrets(session: Session, actor: Actor) -> dict[str, list[str]]:
    """Return, for each personal secret's name, the ids of the agents that ask for it and that the actor may see."""
    actor.require(Permission.READ)
    query = select(AgentRow.id, col(AgentRow.document)["environment"]).where(col(AgentRow.deleted_at).is_(None))
    query = query.where(permitted(actor, AgentRow.key))
    wanted: dict[str, list[str]] = {}
    for agent_id, fields in session.exec(query.order_by(col(AgentRow.id))):
        refs = Environment.model_validate(fields).user_bindings().values() if fields else ()
        for name in {ref.user_secret for ref in refs}:
            wanted.setdefault(name, []).append(agent_id)
    return wanted
