"""What staff have answered in a run's handoffs, for when no model passes it on."""

from sqlmodel import col, select

from retinue.core.db import Session
from retinue.runtime.events import Resumed
from retinue.runtime.tables import Event

_INTRODUCTION = "A person on our team answered:"


def staff_answers(session: Session, run_id: str) -> list[str]:
    """Return the answers to the handoffs of this run and of the runs below it, oldest first."""
    query = select(Event.data).where(Event.run_id == run_id, Event.kind == Resumed.kind).order_by(col(Event.sequence))
    # A secure input is "answered" too, but its event has no note.
    return [data["note"] for data in session.exec(query) if data["outcome"] == "answered" and data["note"]]


def staff_message(session: Session, run_id: str) -> str | None:
    """Return those answers as one message to the person who asked, or None if there are none."""
    answers = staff_answers(session, run_id)
    return "\n\n".join([_INTRODUCTION, *answers]) if answers else None
