"""Secrets of which each user has a value of their own. Only its owner can list, replace or delete one.

Each write is a change to the catalog, since what is scrubbed is cached with it.
"""

from sqlmodel import col, select

from retinue.audit.log import record
from retinue.catalog.changes import begin_change
from retinue.catalog.secrets.store import SecretValue, reveal
from retinue.catalog.secrets.tables import UserSecret
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.data.paths import format_path
from retinue.core.data.validation import Value, validate
from retinue.core.db import Session
from retinue.core.db.revisions import insert_revised, revise
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.spec.environment import Environment, SecretName, SecretRef, UserSecretRef

MAX_SECRETS = 200


class _Given(Value):
    name: SecretName
    value: SecretValue


def list_user_secrets(session: Session, actor: Actor) -> list[UserSecret]:
    """Return the actor's own secrets. Only those who can start runs have any."""
    actor.require(Permission.EDIT)
    return list(session.exec(select(UserSecret).filter_by(user_id=actor.user_id).order_by(col(UserSecret.name))))


def get_user_secret(session: Session, actor: Actor, name: str) -> UserSecret:
    actor.require(Permission.EDIT)
    if secret := session.get(UserSecret, (actor.user_id, name)):
        return secret
    raise refusal(Code.NOT_FOUND, f'You have no secret "{name}".', "name")


def create_user_secret(session: Session, actor: Actor, name: str, value: str) -> UserSecret:
    begin_change(session, actor, Permission.EDIT)
    validate(_Given, {"name": name, "value": value})
    if len(list_user_secrets(session, actor)) >= MAX_SECRETS:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit is {MAX_SECRETS} secrets for each user.")
    secret = UserSecret(user_id=actor.user_id, name=name, sealed="", updated_at=clock.now())
    secret.sealed = session.database.keyring.seal(value, secret.place)
    if not insert_revised(session, secret):
        raise refusal(Code.CONFLICT, f'You have a secret "{name}" already.', "name")
    record(session, actor, "user_secret.create", name)
    return secret


def rotate_user_secret(session: Session, actor: Actor, name: str, expected_revision: int, value: str) -> UserSecret:
    begin_change(session, actor, Permission.EDIT)
    secret = get_user_secret(session, actor, name)
    validate(_Given, {"name": name, "value": value})
    sealed = session.database.keyring.seal(value, secret.place)
    revise(session, secret, expected_revision, sealed=sealed, updated_at=clock.now())
    record(session, actor, "user_secret.rotate", name)
    return secret


def delete_user_secret(session: Session, actor: Actor, name: str, expected_revision: int) -> None:
    begin_change(session, actor, Permission.EDIT)
    secret = get_user_secret(session, actor, name)
    revise(session, secret, expected_revision)
    session.delete(secret)
    record(session, actor, "user_secret.delete", name)


def reveal_bound(session: Session, ref: SecretRef | UserSecretRef, person_id: str | None) -> str:
    """Return the value behind an entry of `environment.env` or `environment.secrets`."""
    if isinstance(ref, SecretRef):
        return reveal(session, ref.secret, ref.version)
    return reveal_user_secret(session, person_id, ref.user_secret)


def reveal_user_secret(session: Session, user_id: str | None, name: str) -> str:
    """Return a user's own secret, for the code that is about to send it where it belongs.

    `user_id` is the person who started the run, if any.
    """
    if user_id is None:
        message = f'"{name}" is the own secret of the person who starts a run, and no person started this.'
        raise refusal(Code.MISSING_REFERENCE, message)
    if secret := session.get(UserSecret, (user_id, name)):
        return session.database.keyring.open(secret.sealed, secret.place)
    raise refusal(Code.MISSING_REFERENCE, f'You have no secret "{name}" of your own. Add it in Settings, Your secrets.')


def require_user_secrets(session: Session, user_id: str | None, environment: Environment) -> None:
    """Refuse a run, before it is accepted, if the user lacks one of the secrets that its agent asks of them."""
    problems = []
    for at, ref in environment.user_bindings().items():
        try:
            reveal_user_secret(session, user_id, ref.user_secret)
        except Refused as refused:
            problems.append(Problem(Code.NOT_READY, refused.problems[0].message, format_path(("environment", *at))))
    if problems:
        raise Refused(*problems)
