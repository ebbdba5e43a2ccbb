"""Opening an installation: the lock and the migrations."""

from collections.abc import Iterator
from contextlib import contextmanager

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import func
from sqlmodel import select

from retinue.core.db import Database, begin_sqlite
from retinue.core.problems import Code, refusal
from retinue.core.resources import MIGRATIONS

_ADVISORY_LOCK = int.from_bytes(b"retinue")


@contextmanager
def startup_lock(database: Database) -> Iterator[None]:
    """Held while one process migrates and seeds the database. The others wait."""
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


def alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    return config


def migrate(database: Database) -> None:
    config = alembic_config()
    scripts = ScriptDirectory.from_config(config)
    with database.engine.connect() as connection:
        current = MigrationContext.configure(connection).get_current_revision()
    if current == scripts.get_current_head():
        return
    if current is not None and current not in {script.revision for script in scripts.walk_revisions()}:
        raise refusal(
            Code.UNAVAILABLE,
            f"The database has schema version {current}, which this Retinue does not know. "
            "Nothing was changed. Use the newer Retinue that wrote it.",
        )
    with database.engine.connect() as connection:
        if database.is_sqlite:
            # Alembic rebuilds a SQLite table to alter it, and dropping the old one would cascade.
            connection.connection.cursor().execute("PRAGMA foreign_keys=OFF")
            connection.detach()
            begin_sqlite(connection, writes=True)
        with connection.begin():
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
