from datetime import datetime

from sqlmodel import Field, SQLModel


class SpentToken(SQLModel, table=True):
    """A host's token that has been accepted. It is kept until no process would accept it anyway."""

    __tablename__ = "spent_tokens"

    hash: str = Field(primary_key=True)  # Of its issuer and its `jti`.
    expires_at: datetime = Field(index=True)
