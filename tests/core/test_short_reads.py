"""Short reads, which keep their connection from one to the next."""

import asyncio

import pytest
from sqlalchemy import func, insert, select, text

from retinue.core.db.tables import Generation

pytestmark = pytest.mark.postgres


@pytest.fixture
def database(shared):
    with shared.database() as database:
        yield database


def read(database, statement):
    return asyncio.run(database.read(lambda session: session.run(statement).scalar()))


def test_what_a_read_writes_is_not_kept(database):
    count = select(func.count()).where(Generation.name == "written by a read")

    def write(session):
        assert session.run(count).scalar() == 0
        session.run(insert(Generation), name="written by a read", token="")
        return session.run(count).scalar()

    assert asyncio.run(database.read(write)) == 1
    assert read(database, count) == 0


@pytest.mark.needs_postgres
def test_reads_share_a_connection_and_begin_no_transaction(database):
    assert read(database, text("SELECT pg_backend_pid()")) == read(database, text("SELECT pg_backend_pid()"))

    def times_of_transactions(session):
        return {session.run(text("SELECT now() FROM pg_sleep(0.001)")).scalar() for _ in range(2)}

    assert len(asyncio.run(database.read(times_of_transactions))) == 2


@pytest.mark.needs_postgres
def test_a_read_does_not_fail_because_its_connection_was_lost_while_idle(database):
    backend = read(database, text("SELECT pg_backend_pid()"))
    with database.reading() as session:
        assert session.run(text("SELECT pg_terminate_backend(:pid, 30000)"), pid=backend).scalar()

    assert read(database, text("SELECT pg_backend_pid()")) != backend


@pytest.mark.needs_postgres
def test_a_connection_that_a_failed_read_gave_back_has_transactions_again(database):
    def fail(session):
        raise LookupError

    with pytest.raises(LookupError):
        asyncio.run(database.read(fail))

    with database.reading() as first, database.reading() as second:
        for session in (first, second):
            assert len({session.run(text("SELECT now() FROM pg_sleep(0.001)")).scalar() for _ in range(2)}) == 1
