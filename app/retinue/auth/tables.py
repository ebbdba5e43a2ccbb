from datetime import datetime
from enum import StrEnum

from sqlalchemy import String, UniqueConstraint
from sqlmodel import Field, SQLModel

from retinue.core.revisions import Revised


class User(Revised, table=True):
    __tablename__ = "users"
    __table_args__ = (UniqueConstraint("issuer", "subject"),)

    id: str = Field(primary_key=True)
    name: str
    folded_name: str = Field(unique=True)
    role: str
    password_hash: str | None = None
    disabled: bool = False
    # Who they are at an identity provider. Nothing else that it says finds a user.
    issuer: str | None = None
    subject: str | None = None
    created_at: datetime


class CredentialKind(StrEnum):
    LINK = "link"
    COOKIE = "cookie"
    TOKEN = "token"
    EMBED = "embed"  # Stands for a widget's public key, and signs nobody in.


class SignInMethod(StrEnum):
    """How someone proved who they are."""

    LINK = "link"
    PASSWORD = "password"
    OIDC = "oidc"


class KeyScope(StrEnum):
    """What an agent's API key reaches: only its public entries, or what the agent itself may."""

    INVOKE = "invoke"
    AGENT = "agent"


class Credential(SQLModel, table=True):
    """A sign-in link, a browser's cookie, an API token or an agent's key. Only its hash is kept."""

    __tablename__ = "credentials"

    id: str = Field(primary_key=True)
    hash: str = Field(unique=True)
    kind: CredentialKind = Field(sa_type=String)
    user_id: str = Field(foreign_key="users.id", index=True)
    name: str | None = None
    role: str | None = None
    # An agent's key is a token with these three. Its user is who made it.
    agent_key: int | None = Field(default=None, index=True)
    agent_id: str | None = None
    scope: str | None = None
    run_id: str | None = None  # A run token is such a key, which ends with that run.
    # For a cookie: how and from where its user signed in.
    method: str | None = None
    ip: str | None = None
    user_agent: str | None = None
    created_at: datetime
    expires_at: datetime | None = None
