from enum import StrEnum

from sqlalchemy import UniqueConstraint
from sqlmodel import Field, SQLModel

from retinue.core.revisions import Revised


class ShareLevel(StrEnum):
    """The most that a share lets someone do with an agent: what a responder, a viewer or an editor may."""

    RESPOND = "respond"
    READ = "read"
    WRITE = "write"


class SharingRow(Revised, table=True):
    """An agent that was never restricted has none. It outlives a deleted agent, whose runs stay as hidden."""

    __tablename__ = "agent_sharing"

    agent_key: int = Field(primary_key=True, sa_column_kwargs={"autoincrement": False})
    restricted: bool = False


class ShareRow(SQLModel, table=True):
    """To a user or to a group."""

    __tablename__ = "agent_shares"
    __table_args__ = (UniqueConstraint("agent_key", "user_id"), UniqueConstraint("agent_key", "group_id"))

    number: int = Field(default=None, primary_key=True)
    agent_key: int = Field(foreign_key="agent_sharing.agent_key")
    user_id: str | None = Field(default=None, foreign_key="users.id", ondelete="CASCADE")
    group_id: str | None = Field(default=None, foreign_key="user_groups.id", ondelete="CASCADE")
    level: str
