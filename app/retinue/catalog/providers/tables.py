"""The tables of providers, the default model and downloads."""

from datetime import datetime

from sqlalchemy import BigInteger
from sqlmodel import Field, SQLModel

from retinue.catalog.providers.model import ModelInfo, Provider, ProviderKind
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.db.columns import JsonColumn
from retinue.core.db.revisions import Revised


class ProviderRow(Revised, table=True):
    __tablename__ = "providers"

    id: str = Field(primary_key=True)
    kind: str
    base_url: str | None
    secret: str | None
    models: list[Document] = Field(sa_type=JsonColumn)

    def provider(self) -> Provider:
        models = {model["id"]: ModelInfo.model_validate(model) for model in self.models}
        return Provider(self.id, self.revision, ProviderKind(self.kind), self.base_url, self.secret, models)

    def reusable_id(self, session: Session) -> str | None:
        return self.id


class DefaultModel(SQLModel, table=True):
    """The default model, in one row at most. It may name a model that is gone, which then shows as Missing."""

    __tablename__ = "default_model"

    provider: str = Field(primary_key=True)
    model: str


class ModelDownload(SQLModel, table=True):
    """A download that is under way or has failed. One that succeeds leaves no row."""

    __tablename__ = "model_downloads"

    name: str = Field(primary_key=True)
    done_bytes: int = Field(default=0, sa_type=BigInteger)
    total_bytes: int = Field(default=0, sa_type=BigInteger)
    error: str | None = None
    updated_at: datetime
