from sqlalchemy import UniqueConstraint
from sqlmodel import Field, SQLModel


class ContextName(SQLModel, table=True):
    """A context id that the caller chose. Without one, a context has its conversation's id."""

    __tablename__ = "a2a_context_names"
    __table_args__ = (UniqueConstraint("caller_id", "name"),)

    conversation_id: str = Field(primary_key=True, foreign_key="conversations.id", ondelete="CASCADE")
    caller_id: str
    name: str
