from datetime import datetime
from enum import StrEnum

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from retinue.core.data.canonical import Document
from retinue.core.db.columns import JsonColumn, partial_index


class DutyState(StrEnum):
    """Whether heartbeats and tasks wake an agent. A terminated one starts no run of any kind."""

    ACTIVE = "active"
    PAUSED = "paused"
    TERMINATED = "terminated"


class PauseCause(StrEnum):
    """Why an agent is paused: a person did it, it is at a monthly ceiling, or no person wrote its schedule."""

    PERSON = "person"
    CEILING = "ceiling"
    UNREVIEWED = "unreviewed"


class Duty(SQLModel, table=True):
    """Where an agent's unattended work stands. One that has never had any has no row."""

    __tablename__ = "agent_duties"
    __table_args__ = (
        partial_index("ix_agent_duties_paused", "pause_cause", where="pause_cause IS NOT NULL"),
        partial_index("ix_agent_duties_refused", "refused_at", where="refused_at IS NOT NULL"),
    )

    agent_key: int = Field(primary_key=True, foreign_key="agents.key")
    state: str = DutyState.ACTIVE
    pause_cause: str | None = None
    changed_by: str | None = None
    changed_at: datetime | None = None
    schedule: str | None = None  # What `due_at` was worked out from.
    # Neither is set unless it is active. Each stays in the past until a run has taken it.
    due_at: datetime | None = Field(default=None, index=True)  # Of the next heartbeat.
    tasks_at: datetime | None = Field(default=None, index=True)  # When to look at its queued tasks.
    run_id: str | None = None  # Of its latest wake-up. Retention may have deleted the run.
    depth: int = 0  # Of that run: how many tasks lie between it and a person or a heartbeat.
    problem: Document | None = Field(default=None, sa_type=JsonColumn)  # Its ceiling, or why a wake-up was refused.
    refused_at: datetime | None = None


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
