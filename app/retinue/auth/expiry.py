"""When tokens and keys stop working."""

from dataclasses import dataclass
from datetime import datetime

from sqlmodel import col, select

from retinue.auth.tables import Credential, CredentialKind, User
from retinue.core import clock
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.spec.units import length_of


@dataclass(frozen=True, kw_only=True)
class Expiring:
    expires_at: datetime | None

    @property
    def expired(self) -> bool:
        return has_passed(self.expires_at)


def has_passed(moment: datetime | None) -> bool:
    return moment is not None and moment <= clock.now()


def expiry_of_new(session: Session, actor: Actor, duration: str | None, noun: str) -> datetime | None:
    """When a token or a key that the actor makes now expires. That is never after the actor's own token."""
    latest = expiry_of(session, actor)
    expires_at = clock.now() + length_of(duration) if duration else latest
    if latest and expires_at and expires_at > latest:
        raise refusal(Code.FORBIDDEN, f"A {noun} can't outlast the token that makes it.", "expires_in")
    return expires_at


def require_lasting(session: Session, actor: Actor, deed: str) -> None:
    """Refuse a token that expires something that would give access after it has."""
    if expiry_of(session, actor):
        raise refusal(Code.FORBIDDEN, f"A token that expires can't {deed}, since that access would outlast it.")


def expiry_of(session: Session, actor: Actor) -> datetime | None:
    """When the token that the actor came with expires. None for a browser or a command."""
    credential = require_valid(session, actor)
    return credential.expires_at if credential and credential.kind == CredentialKind.TOKEN else None


def require_valid(session: Session, actor: Actor) -> Credential | None:
    """The credential that the actor came with, if any, for work that goes on after it was first checked."""
    if actor.credential_id is None:
        return None
    query = select(Credential).filter_by(id=actor.credential_id).join(User).where(~col(User.disabled))
    credential = session.exec(query).first()
    if credential is None or credential.stopped_at or has_passed(credential.expires_at):
        raise refusal(Code.FORBIDDEN, "The token or the sign-in is no longer valid.")
    return credential
