"""The tables of conversations' slots, wrong tries at verifiers, and spent tokens."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from retinue.core.data.canonical import Document
from retinue.core.db.columns import JsonColumn


class ConversationState(SQLModel, table=True):
    __tablename__ = "conversation_states"

    conversation_id: str = Field(primary_key=True, foreign_key="conversations.id", ondelete="CASCADE")
    agent_key: int | None  # Whose slots these are.
    last_run: int  # The conversation's last run at the time of writing. A later run of another agent voids the slots.
    writes: Document = Field(default={}, sa_type=JsonColumn)  # A `SlotWrite` by slot.
    unannounced: list[str] = Field(default=[], sa_type=JsonColumn)  # Written from outside, and in no event yet.


class WrongTries(SQLModel, table=True):
    __tablename__ = "verifier_tries"

    # The visitor's conversation. A sub-agent gets a new one each time, which would reset the count.
    conversation_id: str = Field(primary_key=True, foreign_key="conversations.id", ondelete="CASCADE")
    verifier: str = Field(primary_key=True)  # <agent key>:<verifier id>
    wrong: int = 0


class SpentToken(SQLModel, table=True):
    """A host's token that has been accepted. It is kept until no process would accept it anyway."""

    __tablename__ = "spent_tokens"

    hash: str = Field(primary_key=True)  # The hash of its issuer and its `jti`.
    expires_at: datetime = Field(index=True)
