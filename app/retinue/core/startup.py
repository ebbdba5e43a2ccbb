"""Opening an installation: the lock, the migrations and the instance key."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock
from sqlalchemy import delete, func
from sqlmodel import select

from retinue.core import clock
from retinue.core.db import Database, Session, begin_sqlite
from retinue.core.problems import Code, Refused, refusal
from retinue.core.resources import MIGRATIONS
from retinue.core.sealing import Keyring
from retinue.core.tables import InstanceKey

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


def load_keyring(session: Session) -> Keyring:
    """The key that this database is sealed with. Only a database that has none yet gets a new one."""
    settings = session.database.settings
    file = settings.data / "instance.key"
    expected = session.exec(select(InstanceKey)).first()
    if settings.secret_key:
        keyring, source = Keyring(settings.secret_key.get_secret_value()), "RETINUE_SECRET_KEY"
    elif file.exists():
        keyring, source = Keyring(file.read_text(encoding="utf-8-sig").strip()), str(file)
    elif expected is None:
        keyring, source = Keyring(_write_new_key(file)), str(file)
    else:
        raise _key_lost(f"The instance key is missing: there is no {file}, and RETINUE_SECRET_KEY is not set.")
    if expected is None:
        session.add(InstanceKey(id=keyring.id, created_at=clock.now()))
    elif expected.id != keyring.id:
        raise _key_lost(f"The instance key in {source} is not the one that this database is sealed with.")
    return keyring


def replace_keyring(session: Session) -> None:
    """Take the key that is at hand, or a new one, in place of a lost one."""
    try:
        load_keyring(session)
    except Refused:
        session.run(delete(InstanceKey))
        load_keyring(session)
    else:
        raise refusal(Code.INVALID, "The instance key is not lost, so nothing was changed.")


def _key_lost(cause: str) -> Exception:
    return refusal(
        Code.UNAVAILABLE,
        f"{cause} Put the key back from a backup. If it is gone for good, `retinue reset-key` "
        "keeps everything except secrets and unsaved drafts.",
    )


def _write_new_key(file: Path) -> str:
    secret = secrets.token_urlsafe(32)
    partial = file.with_suffix(".new")
    partial.touch(mode=0o600)
    with partial.open("w") as stream:
        stream.write(f"{secret}\n")
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(file)
    return secret
