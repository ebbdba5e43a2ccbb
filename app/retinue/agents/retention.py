"""How long what an agent leaves behind is kept: as its live version says, or else its head."""

from typing import Any

from sqlalchemy import and_, func, select
from sqlmodel import col

from retinue.agents.tables import AgentRow, RevisionRow, VersionRow
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.spec.config import upgrade
from retinue.spec.publishing import PublishPolicy

_FIELDS = ("retention_days", "retention_includes_staff", "audit_retention_days")
_LIVE = and_(col(VersionRow.agent_key) == AgentRow.key, col(VersionRow.number) == AgentRow.live_version)
_ITS_REVISION = and_(col(RevisionRow.agent_key) == AgentRow.key, col(RevisionRow.number) == VersionRow.revision)

# The config that governs each agent's retention, deleted agents included.
GOVERNING = (
    select(
        col(AgentRow.key),
        func.coalesce(RevisionRow.document, AgentRow.document).label("document"),
        func.coalesce(RevisionRow.schema_version, AgentRow.schema_version).label("schema_version"),
    )
    .outerjoin(VersionRow, _LIVE)
    .outerjoin(RevisionRow, _ITS_REVISION)
)


def policy_in(row: Any) -> PublishPolicy:
    """Return the policy in a row of `GOVERNING`. Only its retention fields are set."""
    return PublishPolicy.model_validate(_retention(row))


def lasting_fields(session: Session, agent_key: int) -> Document:
    """Return the fields that the agent's tombstone keeps, so that deleting it leaves retention as it was."""
    fields = _retention(session.run(GOVERNING.where(col(AgentRow.key) == agent_key)).one())
    return {"publish": fields} if fields else {}


def _retention(row: Any) -> Document:
    publish = upgrade(row.document, row.schema_version).get("publish", {})
    return {name: publish[name] for name in _FIELDS if name in publish}
