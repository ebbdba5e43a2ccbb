"""Opening an installation: the locks and the migrations."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import Connection, func, text
from sqlalchemy.exc import DBAPIError
from sqlmodel import select

from retinue.core.db import Database, begin_sqlite
from retinue.core.problems import Code, refusal
from retinue.core.resources import MIGRATIONS

_ADVISORY_LOCK = int.from_bytes(b"retinue")
_OPEN_LOCK = _ADVISORY_LOCK + 1


@contextmanager
def startup_lock(database: Database) -> Iterator[None]:
    """Hold the lock under which one process migrates and seeds the database, while the others wait."""
    if database.is_sqlite:
        with FileLock(f"{database.url.database}.lock"):
            yield
    else:
        with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(select(func.pg_advisory_lock(_ADVISORY_LOCK)))
            try:
                yield
            finally:
                connection.execute(select(func.pg_advisory_unlock(_ADVISORY_LOCK)))


@contextmanager
def held_open(database: Database) -> Iterator[None]:
    """Hold a shared lock that shows that this process has the database open.

    The lock goes when the process dies. Enter this with the startup lock held.
    """
    if database.is_sqlite:
        with closing(_open_lock(database)) as lock:
            lock.execute("BEGIN")
            lock.execute("SELECT count(*) FROM sqlite_master").fetchall()
            yield
        return
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        connection.detach()
        # Without keepalives, a machine that has vanished would keep its lock for hours.
        connection.execute(
            text("SET tcp_keepalives_idle=15; SET tcp_keepalives_interval=5; SET tcp_keepalives_count=3")
        )
        connection.execute(select(func.pg_advisory_lock_shared(_OPEN_LOCK)))
        try:
            yield
        finally:
            with suppress(DBAPIError):  # A connection that was cut has no lock.
                connection.execute(select(func.pg_advisory_unlock_shared(_OPEN_LOCK)))


def is_open_elsewhere(database: Database) -> bool:
    if database.is_sqlite:
        with closing(_open_lock(database)) as lock, suppress(sqlite3.OperationalError):
            lock.execute("BEGIN EXCLUSIVE")
            return False
        return True
    with database.engine.connect() as connection:
        return not connection.scalar(select(func.pg_try_advisory_xact_lock(_OPEN_LOCK)))


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def latest_version() -> str | None:
    return _scripts().get_current_head()


def version_of(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def known_version(database: Database) -> str | None:
    """Return the database's schema version, or None if it is empty. Refuse one that a newer Retinue has written."""
    with database.engine.connect() as connection:
        current = version_of(connection)
    if current is not None and current not in {script.revision for script in _scripts().walk_revisions()}:
        raise refusal(
            Code.UNAVAILABLE,
            f"The database has schema version {current}, which this Retinue does not know. "
            "Nothing was changed. Use the newer Retinue that wrote it.",
        )
    return current


def migrate(database: Database) -> None:
    if known_version(database) == latest_version():
        return
    with database.engine.connect() as connection:
        if database.is_sqlite:
            # Alembic rebuilds a SQLite table to alter it, and dropping the old one would cascade.
            connection.connection.cursor().execute("PRAGMA foreign_keys=OFF")
            connection.detach()
            begin_sqlite(connection, writes=True)
        with connection.begin():
            migrate_on(connection, "head")


def migrate_on(connection: Connection, version: str) -> None:
    """Migrate to the version, in the caller's transaction. The version "base" undoes every migration."""
    config = alembic_config()
    config.attributes["connection"] = connection
    (command.downgrade if version == "base" else command.upgrade)(config, version)


@cache
def _scripts() -> ScriptDirectory:
    return ScriptDirectory.from_config(alembic_config())


def _open_lock(database: Database) -> sqlite3.Connection:
    """Connect to an empty database that serves as a lock file.

    SQLite's locks can be shared, and work alike on every system.
    """
    return sqlite3.connect(f"{database.url.database}.open", timeout=0, isolation_level=None, check_same_thread=False)
