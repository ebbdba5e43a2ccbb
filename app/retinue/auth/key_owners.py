"""A key lasts as long as its owner's access to its agent. Once that is gone, only a new owner makes it work again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import cast

from sqlalchemy import ColumnElement, exists, or_
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from retinue.audit.log import record_for_agent
from retinue.auth.expiry import Expiring, has_passed
from retinue.auth.share_rule import open_to
from retinue.auth.tables import Credential, CredentialKind, KeyScope, User
from retinue.core import clock
from retinue.core.actor import PERMISSIONS, Actor, Permission, Role
from retinue.core.db import Session


class KeyState(StrEnum):
    """Whether a key works. It is STOPPED from when its owner loses access until an admin takes it over."""

    WORKING = "working"
    EXPIRED = "expired"
    STOPPED = "stopped"


@dataclass(frozen=True)
class Key(Expiring):
    """An agent's API key, or one of its embed keys, which has no scope."""

    id: str
    name: str
    agent_key: int
    agent_id: str
    scope: KeyScope | None
    owner_id: str
    owner: str
    state: KeyState
    created_at: datetime


def _roles_that_may(permission: Permission) -> list[str]:
    return [role.value for role in Role if permission in PERMISSIONS[role]]


def _owner_could_make_it() -> ColumnElement[bool]:
    owner = aliased(User)
    has_role = or_(
        col(owner.role).in_(_roles_that_may(Permission.ADMINISTER)),
        col(owner.role).in_(_roles_that_may(Permission.EDIT))
        & col(Credential.scope).is_distinct_from(KeyScope.AGENT.value),
    )
    is_fit = exists().where(col(owner.id) == Credential.user_id, ~col(owner.disabled), has_role)
    return is_fit.correlate_except(owner) & open_to(Credential.user_id, Credential.agent_key, Permission.EDIT)


IS_KEY = col(Credential.agent_key).is_not(None) & col(Credential.run_id).is_(None)
# The access is checked at each use too, since a key may be made at the moment at which it is taken away.
IS_UPHELD = col(Credential.stopped_at).is_(None) & _owner_could_make_it()
IS_API_KEY = col(Credential.kind) == CredentialKind.TOKEN


def find_keys(session: Session, *conditions: ColumnElement[bool]) -> list[Key]:
    """Return the keys that meet the conditions, oldest first."""
    query = select(Credential, User.name, IS_UPHELD).join(User).where(IS_KEY, *conditions)
    return [_describe(*row) for row in session.exec(query.order_by(col(Credential.created_at)))]


def keys_by_id(session: Session, key_ids: Sequence[str]) -> list[Key | None]:
    found = {key.id: key for key in find_keys(session, col(Credential.id).in_(key_ids))}
    return [found.get(key_id) for key_id in key_ids]


def stop_keys_without_access(session: Session, actor: Actor) -> list[Key]:
    """Stop the keys whose owners have lost access, and return them.

    Call this after any change that may take access away, so that giving it back revives no key.
    """
    stopping = find_keys(session, col(Credential.stopped_at).is_(None), ~IS_UPHELD)
    for key in stopping:
        session.get_one(Credential, key.id).stopped_at = clock.now()
        record_for_agent(
            session, actor, key.agent_key, f"{_kind(key)}.stop", key.agent_id, name=key.name, owner=key.owner
        )
    return stopping


def give_keys_to(session: Session, actor: Actor, keys: Collection[Key]) -> None:
    for key in keys:
        row = session.get_one(Credential, key.id)
        row.user_id = actor.user_id
        row.stopped_at = None
        record_for_agent(
            session, actor, key.agent_key, f"{_kind(key)}.take_over", key.agent_id, name=key.name, was=key.owner
        )


def _kind(key: Key) -> str:
    return "api_key" if key.scope else "embed_key"


def _describe(row: Credential, owner: str, is_upheld: bool) -> Key:
    state = KeyState.WORKING if is_upheld else KeyState.STOPPED
    return Key(
        id=row.id,
        name=str(row.name),
        agent_key=cast(int, row.agent_key),
        agent_id=str(row.agent_id),
        scope=KeyScope(row.scope) if row.scope else None,
        owner_id=row.user_id,
        owner=owner,
        state=KeyState.EXPIRED if has_passed(row.expires_at) else state,
        created_at=row.created_at,
        expires_at=row.expires_at,
    )
