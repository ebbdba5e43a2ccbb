from datetime import datetime

from sqlmodel import Field, SQLModel

from retinue.core.canonical import Document
from retinue.core.columns import JsonColumn


class AuditEntry(SQLModel, table=True):
    __tablename__ = "audit_entries"

    id: int = Field(default=None, primary_key=True)
    created_at: datetime
    user_id: str
    actor: str
    action: str
    target: str
    details: Document = Field(sa_type=JsonColumn)
