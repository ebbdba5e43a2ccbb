"""A handoff that staff have taken over: who holds it, and what has been written since. Its run stays paused."""

from datetime import timedelta

from sqlmodel import col, select

from retinue.auth.tables import User
from retinue.auth.users import as_actor
from retinue.conversations.content import AuthorKind, Message
from retinue.conversations.tables import PostedMessage
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.runtime.tables import Pause, Run
from retinue.runtime.visibility import pauses_for

HOLD = timedelta(minutes=5)  # From the holder's last sign of life.


def holder_of(session: Session, pause: Pause) -> User | None:
    """Return who holds the handoff. Someone who has gone quiet, or may not answer it any more, does not."""
    if pause.closed_at or not (pause.held_by and pause.held_until and pause.held_until > clock.now()):
        return None
    user = session.get(User, pause.held_by)
    if user is None or user.disabled or not as_actor(user).may(Permission.RESPOND):
        return None
    is_theirs = session.exec(select(Pause.id).where(Pause.id == pause.id, pauses_for(as_actor(user)))).first()
    return user if is_theirs else None


def refuse_if_held_by_another(session: Session, actor: Actor, pause: Pause) -> None:
    holder = holder_of(session, pause)
    if holder and holder.id != actor.user_id:
        raise refusal(Code.CONFLICT, f"{holder.name} has taken this conversation over.", "id")


def written_during(session: Session, pause: Pause) -> list[Message]:
    """Return the messages of the takeover, oldest first."""
    if pause.taken_at is None:
        return []
    query = select(PostedMessage).join(Run, col(Run.number) == PostedMessage.after_run).where(Run.id == pause.root_id)
    query = query.where(PostedMessage.created_at >= pause.taken_at)
    if pause.closed_at:
        query = query.where(PostedMessage.created_at <= pause.closed_at)
    return [row.message for row in session.exec(query.order_by(col(PostedMessage.position)))]


def staffs_words(session: Session, pause: Pause) -> list[str]:
    return [message.text for message in written_during(session, pause) if message.author.kind is AuthorKind.STAFF]


def exchange_in(session: Session, run: Run) -> list[Document]:
    """Return, for its model, what staff and the person have written to each other while this run waited."""
    query = select(PostedMessage).where(PostedMessage.after_run == run.number).order_by(col(PostedMessage.position))
    return [{"from": row.author_kind, "text": row.message.content.with_file_names} for row in session.exec(query)]
