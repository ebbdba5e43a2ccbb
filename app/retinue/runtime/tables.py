from datetime import datetime
from enum import StrEnum

from sqlalchemy import BigInteger, Index, UniqueConstraint
from sqlmodel import Field, SQLModel

from retinue.core.canonical import Document, Json
from retinue.core.columns import JsonColumn, partial_index


class RunStatus(StrEnum):
    """Where a run stands. The last three are final."""

    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Conversation(SQLModel, table=True):
    __tablename__ = "conversations"
    __table_args__ = (Index("ix_conversations_recent", "user_id", "agent_key", "last_run"),)

    id: str = Field(primary_key=True)
    user_id: str = Field(foreign_key="users.id")
    agent_key: int | None = Field(foreign_key="agents.key")  # Of its latest run.
    title: str
    overrides: Document = Field(default={}, sa_type=JsonColumn)
    context_from: int = 0  # The model is shown the runs from this number on.
    last_run: int = 0
    updated_at: datetime


class Run(SQLModel, table=True):
    __tablename__ = "runs"
    __table_args__ = (
        partial_index("uq_runs_unfinished", "conversation_id", where="finished_at IS NULL", unique=True),
        Index("ix_runs_conversation", "conversation_id", "number"),
        Index("ix_runs_agent", "agent_key", "number"),
    )

    number: int = Field(default=None, primary_key=True)  # Orders all runs.
    id: str = Field(unique=True)
    conversation_id: str = Field(foreign_key="conversations.id")
    agent_key: int | None = Field(foreign_key="agents.key")
    user_id: str = Field(foreign_key="users.id")
    started_by: str
    status: str
    message: str
    response_schema: Document | None = Field(default=None, sa_type=JsonColumn)
    snapshot: Document = Field(sa_type=JsonColumn)
    context_from: int
    output: str | None = None
    result: Json = Field(default=None, sa_type=JsonColumn, nullable=True)
    problem: Document | None = Field(default=None, sa_type=JsonColumn)
    input_tokens: int = Field(default=0, sa_type=BigInteger)
    output_tokens: int = Field(default=0, sa_type=BigInteger)
    micro_dollars: int | None = Field(default=None, sa_type=BigInteger)
    last_sequence: int = 0
    stretch: int = 1  # Its workflow is <id>:<stretch>.
    attempt: int = 0  # Counts the times that a process took it up. Only the latest may write.
    lease: str | None = None  # The process that runs it outside DBOS.
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None


class Event(SQLModel, table=True):
    __tablename__ = "run_events"
    __table_args__ = (UniqueConstraint("run_id", "key"),)

    run_id: str = Field(primary_key=True, foreign_key="runs.id", ondelete="CASCADE")
    sequence: int = Field(primary_key=True)
    key: str | None = None  # What may happen only once has one.
    kind: str
    data: Document = Field(sa_type=JsonColumn)
    created_at: datetime

    @property
    def id(self) -> str:
        return f"{self.run_id}.{self.sequence}"


class Step(SQLModel, table=True):
    """A result that a replay reuses. Deleted when the run ends."""

    __tablename__ = "run_steps"

    run_id: str = Field(primary_key=True, foreign_key="runs.id", ondelete="CASCADE")
    key: str = Field(primary_key=True)
    data: Json = Field(sa_type=JsonColumn)


class Instructions(SQLModel, table=True):
    """The assembled instructions that snapshots name by hash."""

    __tablename__ = "run_instructions"

    hash: str = Field(primary_key=True)
    text: str


class Process(SQLModel, table=True):
    """A process that carries out runs, for as long as it is alive."""

    __tablename__ = "processes"

    id: str = Field(primary_key=True)
    url: str | None
    heartbeat_at: datetime
