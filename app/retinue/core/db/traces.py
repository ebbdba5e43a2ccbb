"""Removing what deleted rows leave behind in SQLite's files.

Freed pages are overwritten at once, by `secure_delete`. But a full-text index keeps a deleted row's terms until its
segments are merged, and the write-ahead log keeps old pages until it is truncated. PostgreSQL reuses the space of
deleted rows when it vacuums, in its own time.
"""

import asyncio
import logging
import sqlite3
from collections.abc import Iterable
from contextlib import closing

from sqlalchemy import text

from retinue.core.db.database import Database, Session

_PAGES = 500  # Merged in one transaction.
_CHANGES = text("SELECT total_changes()")

log = logging.getLogger(__name__)


async def remove_traces(database: Database, indexes: Iterable[str]) -> None:
    if not database.is_sqlite:
        return
    for index in indexes:
        pages = -_PAGES  # A negative number begins a merge of all segments, and a positive one goes on with it.
        while await database.write(_merge, index, pages):
            pages = _PAGES
    if not await asyncio.to_thread(_truncate_log, database):
        log.warning("The write-ahead log was in use, so it keeps erased text until SQLite writes over it.")


def _merge(session: Session, index: str, pages: int) -> bool:
    """Tell whether there was anything to merge. FTS5's manual gives this way of knowing."""
    before = session.run(_CHANGES).scalar_one()
    session.run(text(f"INSERT INTO {index} ({index}, rank) VALUES ('merge', :pages)"), pages=pages)
    return bool(session.run(_CHANGES).scalar_one() - before >= 2)


def _truncate_log(database: Database) -> bool:
    """Writers wait while this waits for readers, so each try is short."""
    with closing(sqlite3.connect(str(database.url.database), timeout=1)) as connection:
        return any(not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] for _ in range(5))
