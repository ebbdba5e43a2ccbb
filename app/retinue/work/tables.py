from datetime import datetime

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from retinue.core.db.columns import partial_index


class Task(SQLModel, table=True):
    """Once a run has it, its status is that run's, and it is kept for as long as that run is."""

    __tablename__ = "tasks"
    __table_args__ = (
        Index("ix_tasks_agent", "agent_key", "number"),
        Index("ix_tasks_assigner", "assigner_key", "number"),
        partial_index("ix_tasks_queued", "agent_key", where="run_id IS NULL AND cancelled_at IS NULL"),
    )

    number: int = Field(default=None, primary_key=True)
    id: str = Field(unique=True)
    agent_key: int = Field(foreign_key="agents.key")
    agent_id: str
    text: str
    assigned_by: str
    assigner_key: int | None = Field(default=None, foreign_key="agents.key")  # If an agent assigned it.
    depth: int = 0
    run_id: str | None = Field(default=None, foreign_key="runs.id", ondelete="CASCADE", index=True)
    created_at: datetime
    cancelled_at: datetime | None = None
