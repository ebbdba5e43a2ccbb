"""The person's side of a takeover: whether their turn is with staff, and writing to them."""

from typing import Annotated

from pydantic import Field
from sqlmodel import col, select

from retinue.agents.access.offers import require_offered
from retinue.conversations.content import Author, AuthorKind, Content, Message
from retinue.conversations.messages import post_message
from retinue.core import clock
from retinue.core.actor import Actor
from retinue.core.data.validation import NOT_BLANK, Value, validate
from retinue.core.db import Session
from retinue.core.db.rates import use_rates
from retinue.core.problems import Code, refusal
from retinue.runtime import journal
from retinue.runtime.events import Takeover
from retinue.runtime.pauses.holding import written_during
from retinue.runtime.pauses.pauses import lock_pause
from retinue.runtime.tables import Pause, Run
from retinue.spec.units import DurationText, Rate
from retinue.turns.members import own_chat, own_turn

# The agent is given all of it afterwards.
MAX_MESSAGES = 100
MAX_CHARACTERS = 50_000
_MEMBERS_RATE = Rate(max=30, per=DurationText("1m"))


class Written(Value):
    """What either side sends."""

    message: Annotated[str, Field(max_length=8_000), NOT_BLANK]


def takeover_of(session: Session, run_id: str) -> Pause | None:
    """Return the open handoff of this root run that staff have taken over."""
    is_taken = col(Pause.taken_at).is_not(None) & col(Pause.closed_at).is_(None)
    return session.exec(select(Pause).where(Pause.root_id == run_id, is_taken)).first()


def write_to_staff(session: Session, run: Run, name: str, text: str) -> Message:
    """Add a message from the person. The caller has checked that the run is theirs, and counted their rate."""
    validate(Written, {"message": text})
    found = takeover_of(session, run.id)
    pause = found and lock_pause(session, found.id)
    if not pause or pause.closed_at or pause.expires_at <= clock.now():
        raise refusal(Code.CONFLICT, "No person on our team is in this conversation at the moment.", "id")
    theirs = [each.text for each in written_during(session, pause) if each.author.kind is AuthorKind.PERSON]
    if len(theirs) >= MAX_MESSAGES or sum(map(len, theirs)) + len(text) > MAX_CHARACTERS:
        raise refusal(Code.LIMIT_EXCEEDED, "That is more than can be sent to our team in one go.", "message")
    message = post_message(session, run.conversation_id, Author(AuthorKind.PERSON, run.user_id, name), Content.of(text))
    announce(session, pause, "posted", name)
    return message


def write_as_member(session: Session, actor: Actor, run_id: str, text: str) -> Run:
    """Write to the staff who have taken over a turn that the actor began in the chat."""
    run = own_turn(session, actor, run_id)
    require_offered(session, actor, run.agent_key)
    use_rates(session, {f"message to staff {actor.user_id}": _MEMBERS_RATE}, "The limit is {max} in {per}.")
    write_to_staff(session, run, actor.name, text)
    return run


def turn_with_staff(session: Session, actor: Actor, conversation_id: str) -> str | None:
    """Return the id of the turn of the actor's chat that staff have taken over, if there is one."""
    last = session.get(Run, own_chat(session, actor, conversation_id).last_run)
    return last.id if last and not last.finished_at and takeover_of(session, last.id) else None


def announce(session: Session, pause: Pause, change: str, by: str) -> None:
    """Add an event to the waiting run, which wakes whoever follows it on any server."""
    journal.append(session, journal.Claim(pause.root_id), Takeover(pause_id=pause.id, change=change, by=by))
