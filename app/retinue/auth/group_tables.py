from datetime import datetime

from sqlmodel import Field, SQLModel

from retinue.core.columns import OrderedText
from retinue.core.revisions import Revised


class Group(Revised, table=True):
    __tablename__ = "user_groups"

    id: str = Field(primary_key=True)
    name: str = Field(unique=True, sa_type=OrderedText)  # Case counts, as it does at identity providers.
    created_at: datetime


class Membership(SQLModel, table=True):
    """Someone whom both an admin and the identity provider put in a group has two, so neither undoes the other."""

    __tablename__ = "group_members"

    user_id: str = Field(primary_key=True, foreign_key="users.id", ondelete="CASCADE")
    group_id: str = Field(primary_key=True, foreign_key="user_groups.id", ondelete="CASCADE", index=True)
    from_provider: bool = Field(primary_key=True)
