"""Conditional writes, and the revision numbers that they compare.

A client names a thing by its id and the revision that it read. If a deleted thing's namesake began again at 1, a stale
write would land on it. So each number is given out once for an id, by `next_number`, whatever has the id at the time.
"""

from typing import Any

from sqlalchemy import ColumnElement, Executable, bindparam, case, inspect, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlmodel import Field, SQLModel, col

from retinue.core.db import Session
from retinue.core.db.tables import LastNumber
from retinue.core.ids import new_id
from retinue.core.problems import Code, refusal


class Revised(SQLModel):
    """A saved thing that counts its revisions without keeping the old ones."""

    revision: int = 1
    incarnation: str = Field(default_factory=lambda: new_id("row"))  # Tells it from a deleted namesake.

    def reusable_id(self, session: Session) -> str | None:
        """Return the id that clients name it by, if something else could get that id after it is deleted."""
        return None


def _next_number_statement(statement: postgresql.Insert | sqlite.Insert) -> Executable:
    last = col(LastNumber.number)
    wanted = statement.excluded.number
    values = {"number": case((last < wanted, wanted), else_=last + 1)}
    statement = statement.values(kind=bindparam("of"), id=bindparam("name"), number=bindparam("wanted"))
    return statement.on_conflict_do_update(index_elements=["kind", "id"], set_=values).returning(last)


_NEXT_NUMBER = {
    True: _next_number_statement(sqlite.insert(LastNumber)),
    False: _next_number_statement(postgresql.insert(LastNumber)),
}


def next_number(session: Session, table: type[SQLModel], name: str, wanted: int) -> int:
    """Return `wanted`, or the next free number if a row of this table has had that one under this id."""
    statement = _NEXT_NUMBER[session.database.is_sqlite]
    return int(session.run(statement, of=table.__tablename__, name=name, wanted=wanted).scalar_one())


def was_numbered(session: Session, table: type[SQLModel], name: str) -> bool:
    """Tell whether a row of this table has this id, or ever had it."""
    return session.get(LastNumber, (table.__tablename__, name)) is not None


def insert_revised(session: Session, row: Revised) -> bool:
    """Insert the row, numbered on from any deleted namesake. Return False if its id is taken."""
    if not session.insert_new(row):
        return False
    # After the insert, which on PostgreSQL has waited for a namesake that was being deleted.
    if name := row.reusable_id(session):
        claim_revision(session, row, name)
    return True


def revise(session: Session, row: Revised, expected: int, **values: Any) -> None:
    """Update the row if it is still at the expected revision, and refuse otherwise. Call this before a delete, too."""
    name = row.reusable_id(session)
    statement = update(type(row)).where(col(type(row).revision) == expected, *_matching_key(row))
    if not session.run(statement.values(revision=expected + 1, **values)).rowcount:
        message = f"This has changed since revision {expected}. Load it again, then repeat your change."
        raise refusal(Code.CONFLICT, message, "expected_revision")
    session.refresh(row)
    if name:
        claim_revision(session, row, name)


def claim_revision(session: Session, row: Revised, name: str) -> None:
    """Use up the revision that was just written for this id, or move the row on to one that is free."""
    number = next_number(session, type(row), name, row.revision)
    if number != row.revision:
        session.run(update(type(row)).where(*_matching_key(row)).values(revision=number))
        row.revision = number


def _matching_key(row: Revised) -> list[ColumnElement[bool]]:
    table = inspect(type(row), raiseerr=True).local_table
    return [key == getattr(row, key.name) for key in table.primary_key]
