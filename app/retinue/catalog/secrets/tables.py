from datetime import datetime

from sqlmodel import Field, SQLModel

from retinue.core.revisions import Revised


class Secret(Revised, table=True):
    __tablename__ = "secrets"

    name: str = Field(primary_key=True)
    description: str
    version: int = 1
    updated_at: datetime


class SecretVersion(SQLModel, table=True):
    __tablename__ = "secret_versions"

    name: str = Field(primary_key=True, foreign_key="secrets.name", ondelete="CASCADE")
    version: int = Field(primary_key=True)
    sealed: str
    created_at: datetime
    author: str
