from sqlmodel import Field, SQLModel

from retinue.core.canonical import Document
from retinue.core.columns import JsonColumn


class ConversationState(SQLModel, table=True):
    __tablename__ = "conversation_states"

    conversation_id: str = Field(primary_key=True, foreign_key="conversations.id", ondelete="CASCADE")
    agent_key: int | None  # Whose slots these are.
    last_run: int  # The conversation's, when it was written. A later run of another agent voids it.
    writes: Document = Field(default={}, sa_type=JsonColumn)  # A `SlotWrite` by slot.
    unannounced: list[str] = Field(default=[], sa_type=JsonColumn)  # Written from outside, and in no event yet.
