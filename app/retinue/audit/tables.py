from datetime import datetime

from sqlalchemy import BigInteger, Index, Integer
from sqlmodel import Field, SQLModel

from retinue.core.data.canonical import Document
from retinue.core.db.columns import JsonColumn

# No index on positions is unique: a damaged head must be found by verify, not stop every write.


class AuditEntry(SQLModel, table=True):
    __tablename__ = "audit_entries"
    __table_args__ = (Index("ix_audit_entries_chain", "chain", "position"),)

    id: int = Field(default=None, primary_key=True)
    created_at: datetime
    user_id: str
    actor: str
    action: str
    target: str
    details: Document = Field(sa_type=JsonColumn)
    chain: str
    position: int = Field(sa_type=BigInteger)
    mac: str


class Anchor(SQLModel, table=True):
    """A link that says how far another chain, its subject, had come."""

    __tablename__ = "log_anchors"
    __table_args__ = (
        Index("ix_log_anchors_chain", "chain", "position"),
        Index("ix_log_anchors_subject", "subject", "subject_position"),
    )

    id: int = Field(default=None, primary_key=True, sa_type=BigInteger().with_variant(Integer(), "sqlite"))
    created_at: datetime
    subject: str
    subject_position: int = Field(sa_type=BigInteger)
    subject_mac: str
    swept: bool  # It is a checkpoint: a sweep removed the subject, which ended there.
    chain: str
    position: int = Field(sa_type=BigInteger)
    mac: str


class ChainHead(SQLModel, table=True):
    """Where a chain ends, and where it begins. It has no foreign key, so locking it waits for nothing else."""

    __tablename__ = "log_heads"

    chain: str = Field(primary_key=True)
    position: int = Field(sa_type=BigInteger)
    mac: str
    seal: str
    checkpoint: Document | None = Field(default=None, sa_type=JsonColumn)
