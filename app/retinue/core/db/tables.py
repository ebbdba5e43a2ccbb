"""The tables of the instance key, caches, revision numbers, rate limits and idempotency keys."""

from datetime import datetime

from sqlmodel import Field, SQLModel

import retinue.core.db.columns  # noqa: F401 (sets the naming convention before any table exists)


class InstanceKey(SQLModel, table=True):
    """Which key this database is sealed with. Never the key itself."""

    __tablename__ = "instance_keys"

    id: str = Field(primary_key=True)
    sealed: str  # The secret behind digests and the log's chains, which a rotation keeps.
    created_at: datetime


class Generation(SQLModel, table=True):
    """A token that changes with every write to what `name` stands for, so that each process knows when to reload it."""

    __tablename__ = "generations"

    name: str = Field(primary_key=True)
    token: str


class LastNumber(SQLModel, table=True):
    """The last revision or version number that was given out for an id. It outlives what had the id."""

    __tablename__ = "last_numbers"

    kind: str = Field(primary_key=True)  # The table of what is numbered.
    id: str = Field(primary_key=True)
    number: int


class RateUse(SQLModel, table=True):
    __tablename__ = "rate_uses"

    number: int = Field(default=None, primary_key=True)
    counter: str = Field(index=True)
    expires_at: datetime


class IdempotencyKey(SQLModel, table=True):
    __tablename__ = "idempotency_keys"

    user_id: str = Field(primary_key=True)
    operation: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    request_hash: str
    result: str | None = None
    created_at: datetime
