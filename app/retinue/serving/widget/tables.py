from datetime import datetime

from sqlmodel import Field, SQLModel

from retinue.core.db.columns import JsonColumn
from retinue.core.db.revisions import Revised


class EmbedKey(Revised, table=True):
    """Its id is the key, which is public. It is a credential too, so that revoking it stops its runs."""

    __tablename__ = "embed_keys"

    id: str = Field(primary_key=True, foreign_key="credentials.id", ondelete="CASCADE")
    agent_key: int = Field(foreign_key="agents.key", index=True)
    name: str
    origins: list[str] = Field(sa_type=JsonColumn)
    created_at: datetime


class VisitorRow(SQLModel, table=True):
    """Someone at the widget, for one conversation. Only the hash of their token is kept."""

    __tablename__ = "visitors"

    id: str = Field(primary_key=True)
    hash: str = Field(unique=True)
    name: str
    agent_id: str
    agent_key: int = Field(foreign_key="agents.key")
    key_id: str | None = Field(foreign_key="embed_keys.id", ondelete="CASCADE", index=True)  # A preview has none.
    editor_id: str | None = Field(default=None, foreign_key="users.id", ondelete="CASCADE")  # Whose preview it is.
    origin: str | None
    conversation_id: str | None = None  # No foreign key: retention may delete the conversation first.
    read_at: datetime | None = None  # When they read the latest answer for which they had waited for staff.
    created_at: datetime = Field(index=True)
