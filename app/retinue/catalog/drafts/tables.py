from datetime import datetime

from sqlmodel import Field, SQLModel


class CatalogDraftRow(SQLModel, table=True):
    """It has no link to its skill or file, so that deleting one loses nobody's typing."""

    __tablename__ = "catalog_drafts"

    user_id: str = Field(primary_key=True, foreign_key="users.id", ondelete="CASCADE")
    kind: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    path: str = Field(primary_key=True)
    sealed: str
    updated_at: datetime
