"""Staff's side of a takeover. Each step takes only the right to answer its handoff, and none to read runs.

Answering the handoff, with or without a note, hands the conversation back.
"""

from dataclasses import dataclass
from datetime import timedelta

from sqlmodel import select

from retinue.audit.log import record_for_agent
from retinue.conversations.content import Author, AuthorKind, Content, Message
from retinue.conversations.messages import post_message
from retinue.core import clock
from retinue.core.actor import Actor, Entry, Permission
from retinue.core.data.validation import validate
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.runtime.pauses.holding import HOLD, holder_of, refuse_if_held_by_another, written_during
from retinue.runtime.pauses.inbox import as_seen
from retinue.runtime.pauses.pauses import is_shared, lock_pause, may_answer, open_pause_of
from retinue.runtime.records import run_by_id
from retinue.runtime.tables import Pause, PauseKind, Run
from retinue.serving.channels import relaying
from retinue.turns.takeover import Written, announce

QUIET = timedelta(minutes=30)  # The handoff stays open for at least this long after staff last wrote.


@dataclass(frozen=True)
class TakeoverView:
    pause: Pause  # As the Inbox shows it.
    holder: str | None
    is_yours: bool
    messages: list[Message]  # Only for whoever holds it, or held it last.


def can_be_taken_over(pause: Pause, root: Run) -> bool:
    """Whether it is a handoff whose person can be written to. A caller of `/v1` or A2A only gets answers."""
    receives = root.as_member or root.entry in (Entry.WIDGET, Entry.CHANNEL)
    return pause.kind == PauseKind.HANDOFF and pause.in_inbox and receives


def get_takeover(session: Session, actor: Actor, pause_id: str) -> TakeoverView:
    return _view(session, actor, _find(session, actor, pause_id))


def take_over(session: Session, actor: Actor, pause_id: str) -> TakeoverView:
    """Begin to hold the handoff, or renew the hold."""
    pause = _open(session, actor, pause_id)
    root = run_by_id(session, pause.root_id)
    if not can_be_taken_over(pause, root):
        raise refusal(Code.INVALID, "Only a handoff from the widget, the chat or a channel can be taken over.", "id")
    if open_pause_of(session, root) is not pause:
        raise refusal(Code.CONFLICT, "An earlier question of this run has to be answered first.", "id")
    refuse_if_held_by_another(session, actor, pause)
    now = clock.now()
    pause.held_until = now + HOLD
    if pause.held_by != actor.user_id:
        pause.held_by = actor.user_id
        pause.taken_at = pause.taken_at or now
        pause.expires_at = max(pause.expires_at, now + QUIET)
        announce(session, pause, "taken", actor.label)
        record_for_agent(session, actor, root.agent_key, "pause.take_over", pause.id)
    relaying.pass_on_waiting(session, root)
    return _view(session, actor, pause)


def write_as_staff(session: Session, actor: Actor, pause_id: str, text: str) -> TakeoverView:
    pause = _held(session, actor, pause_id)
    validate(Written, {"message": text})
    root = run_by_id(session, pause.root_id)
    author = Author(AuthorKind.STAFF, actor.user_id, actor.name)
    message = post_message(session, root.conversation_id, author, Content.of(text.strip()))
    pause.held_until = message.created_at + HOLD
    pause.expires_at = max(pause.expires_at, message.created_at + QUIET)
    announce(session, pause, "posted", actor.label)
    relaying.send_to_person(session, root, message)
    return _view(session, actor, pause)


def leave_takeover(session: Session, actor: Actor, pause_id: str) -> TakeoverView:
    """Leave the conversation to a colleague. The agent stays silent."""
    pause = _held(session, actor, pause_id)
    pause.held_by = None
    pause.held_until = None
    announce(session, pause, "left", actor.label)
    return _view(session, actor, pause)


def _find(session: Session, actor: Actor, pause_id: str) -> Pause:
    actor.require(Permission.RESPOND)
    pause = session.exec(select(Pause).where(Pause.id == pause_id, Pause.kind == PauseKind.HANDOFF)).first()
    is_theirs = pause and may_answer(actor, pause) and is_shared(session, actor, pause)
    # One that has ended has left the Inbox, so only its last holder still sees it.
    if not (pause and is_theirs and pause.in_inbox and (pause.held_by == actor.user_id or not pause.closed_at)):
        raise refusal(Code.NOT_FOUND, f'There is no open handoff "{pause_id}".', "id")
    return pause


def _open(session: Session, actor: Actor, pause_id: str) -> Pause:
    pause = lock_pause(session, _find(session, actor, pause_id).id)
    if pause.closed_at or pause.expires_at <= clock.now():
        raise refusal(Code.CONFLICT, f"This is no longer open: {pause.outcome or 'expired'}.", "id")
    return pause


def _held(session: Session, actor: Actor, pause_id: str) -> Pause:
    """A hold that has lapsed is still good, as long as nobody else has taken it."""
    pause = _open(session, actor, pause_id)
    refuse_if_held_by_another(session, actor, pause)
    if pause.held_by != actor.user_id:
        raise refusal(Code.CONFLICT, "Take the conversation over first.", "id")
    return pause


def _view(session: Session, actor: Actor, pause: Pause) -> TakeoverView:
    holder = holder_of(session, pause)
    was_last = pause.held_by == actor.user_id
    (seen,) = as_seen(session, actor, [pause])
    messages = written_during(session, pause) if was_last else []
    return TakeoverView(seen, holder.name if holder else None, was_last and not pause.closed_at, messages)
