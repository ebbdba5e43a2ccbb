"""The secrets that agents bind."""

from sqlmodel import col, select

from retinue.agents.tables import AgentRow
from retinue.core.db import Session
from retinue.spec.environment import Environment


def bound_secrets(session: Session) -> set[str]:
    stored = session.exec(select(col(AgentRow.document)["environment"]).where(col(AgentRow.deleted_at).is_(None)))
    return {ref.secret for fields in stored if fields for ref in Environment.model_validate(fields).bindings().values()}
