"""Signing in with a one-time link or a password, and changing one's own password."""

from retinue.audit.log import record
from retinue.auth import credentials, passwords, users
from retinue.auth.tables import CredentialKind, User
from retinue.core.actor import PERMISSIONS, Actor, Permission, Role
from retinue.core.db import Database, Session
from retinue.core.problems import Code, refusal
from retinue.core.revisions import revise


def create_link(session: Session, actor: Actor, user_id: str) -> str:
    """The path of a link that signs the user in once."""
    actor.require(Permission.ADMINISTER)
    user = users.get_user(session, actor, user_id)
    record(session, actor, "user.link", user.name)
    return f"/login/{credentials.issue(session, CredentialKind.LINK, user.id)[1]}"


def with_link(session: Session, secret: str) -> str:
    """Spend the link, and return the cookie's value."""
    actor = credentials.authenticate(session, CredentialKind.LINK, secret)
    if actor is None or not credentials.withdraw(session, secret):
        message = "This link has been used or has expired. Run `retinue login-link`, or ask an admin for one."
        raise refusal(Code.FORBIDDEN, message)
    return _begin(session, actor, "link")


async def with_password(database: Database, name: str, password: str) -> str:
    user = await database.read(users.find_by_name, name)
    correct = await passwords.matches(user.password_hash if user else None, password)
    if user is None or user.disabled or not correct:
        raise refusal(Code.FORBIDDEN, "The name or the password is wrong.")
    return await database.write(_begin, users.as_actor(user), "password")


async def change_password(database: Database, actor: Actor, current: str, new: str, cookie: str = "") -> User:
    """Also signs the user out of every browser but the one that holds `cookie`."""
    user = await database.read(users.get_user, actor, actor.user_id)
    if actor.permissions != PERMISSIONS[Role(user.role)]:
        raise refusal(Code.FORBIDDEN, "A token with a narrower role than its user can't set their password.")
    if user.password_hash and not await passwords.matches(user.password_hash, current):
        raise refusal(Code.INVALID, "This is not your current password.", "current_password")
    password_hash = await passwords.hash_password(new)

    def store(session: Session) -> User:
        row = session.get_one(User, user.id)
        revise(session, row, user.revision, password_hash=password_hash)
        credentials.sign_out_everywhere(session, user.id, cookie)
        record(session, actor, "user.password", user.name)
        return row

    return await database.write(store)


def _begin(session: Session, actor: Actor, method: str) -> str:
    record(session, actor, "user.sign_in", actor.name, method=method)
    return credentials.issue(session, CredentialKind.COOKIE, actor.user_id)[1]
