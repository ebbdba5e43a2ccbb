"""Thumbs up and down on a run's answer."""

from enum import StrEnum

from sqlalchemy import update
from sqlmodel import col

from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.runtime.tables import Run


class Rating(StrEnum):
    """What a visitor thought of an answer."""

    UP = "up"
    DOWN = "down"


def rate_run(session: Session, run_id: str, rating: Rating | None) -> None:
    """None takes a rating back. The caller has checked that the run is the visitor's own."""
    if not session.run(update(Run).where(col(Run.id) == run_id).values(rating=rating)).rowcount:
        raise refusal(Code.NOT_FOUND, f'There is no run "{run_id}".')
