from datetime import datetime

from sqlmodel import Field, SQLModel


class Process(SQLModel, table=True):
    """A server, a worker or a command, for as long as it is alive."""

    __tablename__ = "processes"

    id: str = Field(primary_key=True)
    url: str | None
    heartbeat_at: datetime


class JobHold(SQLModel, table=True):
    """Says which process is at a job that commands do too. DBOS keeps servers apart, but doesn't know of commands."""

    __tablename__ = "job_holds"

    kind: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    process_id: str
