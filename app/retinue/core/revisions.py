"""Conditional writes for saved things that count their revisions without keeping the old ones."""

from typing import Any

from sqlalchemy import inspect, update
from sqlmodel import Field, SQLModel

from retinue.core.db import Session
from retinue.core.ids import new_id
from retinue.core.problems import Code, refusal


class Revised(SQLModel):
    revision: int = 1
    incarnation: str = Field(default_factory=lambda: new_id("row"))  # Tells it from a deleted namesake.


def revise(session: Session, row: Revised, expected: int, **values: Any) -> None:
    """Update the row if it is still at the expected revision. Comes before a delete, too."""
    table = inspect(type(row), raiseerr=True).local_table
    statement = (
        update(type(row))
        .where(table.c.revision == expected, *(key == getattr(row, key.name) for key in table.primary_key))
        .values(revision=expected + 1, **values)
    )
    changed = session.run(statement).rowcount
    if not changed:
        message = f"This has changed since revision {expected}. Load it again, then repeat your change."
        raise refusal(Code.CONFLICT, message, "expected_revision")
    session.refresh(row)
