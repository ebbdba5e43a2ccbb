"""Checking and sweeping the log in this process, and changing its rows behind the server's back."""

import asyncio
from contextlib import contextmanager
from datetime import timedelta
from unittest.mock import patch

from sqlalchemy import text
from sqlmodel import SQLModel

from retinue import wiring
from retinue.core import clock
from retinue.integrity.verify import verify_log
from retinue.operations.retention.sweep import sweep

LOG = (
    "conversations",
    "runs",
    "run_texts",
    "snapshot_text_uses",
    "posted_messages",
    "run_events",
    "audit_entries",
    "log_anchors",
    "log_heads",
)


def verify(database, head=None):
    with database.reading() as session:
        actor = wiring.operator(session)
    return asyncio.run(verify_log(database, actor, head))


def breaks(database, head=None):
    return [(found.chain, found.kind) for found in verify(database, head).breaks]


def sql(database, *statements, **values):
    """The first column of the last statement's rows."""
    with database.writing() as session:
        for statement in statements:
            result = session.run(text(statement), **values)
        return result.scalars().all() if result.returns_rows else None


def copy_of(database, names=LOG):
    tables = [table for table in SQLModel.metadata.sorted_tables if table.name in names]
    with database.reading() as session:
        return {table: [dict(row) for row in session.run(table.select()).mappings()] for table in tables}


def put_back(database, copy):
    with database.writing() as session:
        for table in reversed(copy):
            session.run(table.delete())
        for table, rows in copy.items():
            if rows:
                session.connection().execute(table.insert(), rows)


@contextmanager
def restoring(database):
    copy = copy_of(database)
    try:
        yield
    finally:
        put_back(database, copy)


@contextmanager
def later(days):
    now = clock.now
    with patch.object(clock, "now", lambda: now() + timedelta(days=days)):
        yield


def sweep_after(database, days):
    with later(days):
        return asyncio.run(sweep(database))
