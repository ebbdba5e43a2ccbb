"""Messages between a channel and the staff who have taken one of its conversations over."""

from sqlmodel import col, select

from retinue.conversations.content import Message
from retinue.conversations.messages import as_the_agents_side
from retinue.core.db import Session
from retinue.core.problems import Refused
from retinue.runtime.pauses.pauses import lock_pause
from retinue.runtime.records import run_by_id
from retinue.runtime.tables import Run
from retinue.serving.admission import count_request
from retinue.serving.channels.answering import agent_of, caller_of, place_of
from retinue.serving.channels.files import unpacked
from retinue.serving.channels.replies import explain, queue_reply
from retinue.serving.channels.tables import Endpoint, Inbound
from retinue.turns.takeover import takeover_of, write_to_staff

_NO_FILES = "Our team gets only the text of your messages here, and no files."
_OPEN = col(Inbound.outcome).is_(None)


def send_to_person(session: Session, run: Run, message: Message) -> None:
    """Queue what staff wrote, if a channel's message began the run."""
    if asking := session.exec(select(Inbound).where(Inbound.run_id == run.id)).first():
        queue_reply(session, asking, as_the_agents_side(message))


def pass_on_if_taken_over(session: Session, message: Inbound) -> None:
    """Give staff a message that has just been admitted, if they have its conversation."""
    running = select(Inbound.run_id).where(_OPEN, Inbound.owner_id == message.owner_id)
    run_id = session.exec(running.where(col(Inbound.run_id).is_not(None))).first()
    if run_id and takeover_of(session, run_id):
        pass_on_waiting(session, run_by_id(session, run_id))


def pass_on_waiting(session: Session, run: Run) -> None:
    """Give staff the messages that wait behind the run, from its person and in its room.

    Those of others wait for a turn of their own, since this run goes on with what its person has proved.
    """
    asking = session.exec(select(Inbound).where(Inbound.run_id == run.id)).first()
    published = asking and agent_of(session, session.get_one(Endpoint, asking.endpoint_key))[1]
    pause = takeover_of(session, run.id)
    if not (asking and published and pause) or lock_pause(session, pause.id).closed_at:
        return
    same_place = {"owner_id": asking.owner_id, "endpoint_key": asking.endpoint_key, "room_id": asking.room_id}
    waiting = (
        select(Inbound)
        .filter_by(**same_place, person_id=asking.person_id)
        .where(_OPEN, col(Inbound.sealed).is_not(None))
    )
    for message in session.exec(waiting.order_by(col(Inbound.number))).all():
        text, files = unpacked(session.database.keyring.open(str(message.sealed), place_of(message)))
        if files:
            explain(session, message, _NO_FILES)
            text = f"{text}\n\n(With a file, which was not passed on.)".strip()
        message.sealed = None
        try:
            count_request(session, caller_of(published, message))
            write_to_staff(session, run, message.person_name, text)
            message.outcome = "Passed on to staff."
        except Refused as refused:
            message.outcome = f"Refused. {refused.problems[0].message}"
            explain(session, message, refused.problems[0].message)
