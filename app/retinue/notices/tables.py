from datetime import datetime
from enum import StrEnum

from sqlalchemy import String, UniqueConstraint
from sqlmodel import Field, SQLModel

from retinue.core.db.revisions import Revised


class Webhook(Revised, table=True):
    """Its address is a secret of the catalog, since whoever knows it can post."""

    __tablename__ = "notice_webhooks"
    __table_args__ = (UniqueConstraint("channel", "folded_inbox"),)

    id: str = Field(primary_key=True)
    channel: str
    inbox: str  # Empty for the one that serves every label without a webhook of its own.
    folded_inbox: str
    secret: str
    updated_at: datetime


class PushKey(SQLModel, table=True):
    """The installation's VAPID key. After `retinue reset-key` there is a new one, and browsers subscribe again."""

    __tablename__ = "push_keys"

    id: str = Field(primary_key=True)  # The keyring's.
    public: str
    sealed: str


class PushSubscription(SQLModel, table=True):
    __tablename__ = "push_subscriptions"

    id: str = Field(primary_key=True)  # The SHA-256 of its endpoint, by which a browser knows its own.
    key_id: str = Field(foreign_key="push_keys.id", ondelete="CASCADE")
    user_id: str = Field(foreign_key="users.id", ondelete="CASCADE", index=True)
    service: str  # The endpoint's host.
    sealed: str
    created_at: datetime


class NoticeState(StrEnum):
    """How far a notice has come. One is skipped when its handoff has ended, or its recipient has gone."""

    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"
    SKIPPED = "skipped"


class Notice(SQLModel, table=True):
    """One message to one webhook or browser."""

    __tablename__ = "notices"
    __table_args__ = (UniqueConstraint("pause_id", "channel", "recipient_id"),)

    number: int = Field(default=None, primary_key=True)
    pause_id: str | None = Field(foreign_key="pauses.id", ondelete="CASCADE")  # None for a test.
    channel: str
    recipient_id: str
    recipient: str  # For people.
    text: str
    state: NoticeState = Field(default=NoticeState.PENDING, sa_type=String)
    attempts: int = 0
    failures: int = Field(default=0, sa_column_kwargs={"server_default": "0"})  # Being asked to wait is not one.
    cause: str | None = None
    created_at: datetime = Field(index=True)
    due_at: datetime | None = Field(default=None, index=True)  # While pending.
    held_until: datetime | None = Field(default=None, index=True)  # Its recipient asked for nothing before then.
