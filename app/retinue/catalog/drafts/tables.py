"""The tables of catalog drafts, and of the texts that were set aside from them."""

from datetime import datetime

from sqlmodel import Field, SQLModel


class CatalogDraftRow(SQLModel, table=True):
    """A user's draft of a skill or a file.

    It has no foreign key to that, so that deleting one loses nobody's typing.
    """

    __tablename__ = "catalog_drafts"

    user_id: str = Field(primary_key=True, foreign_key="users.id", ondelete="CASCADE")
    kind: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    path: str = Field(primary_key=True)
    sealed: str
    updated_at: datetime


class CatalogSetAsideRow(SQLModel, table=True):
    """A text that lost a choice. It outlasts the draft in which that was made."""

    __tablename__ = "catalog_set_aside"

    id: str = Field(primary_key=True)
    user_id: str = Field(foreign_key="users.id", ondelete="CASCADE", index=True)
    kind: str
    name: str
    path: str
    sealed: str
    created_at: datetime
