"""The database and its key, looked at through a connection that can't write."""

import sqlite3
from collections.abc import Iterator
from pathlib import Path

from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine, func, text
from sqlalchemy.exc import DBAPIError
from sqlmodel import select

from retinue.core import clock
from retinue.core.crypto.instance_key import key_file, waiting_key_file
from retinue.core.crypto.sealing import Keyring
from retinue.core.db import Database, Session
from retinue.core.db.startup import alembic_config
from retinue.core.db.tables import InstanceKey
from retinue.core.settings import Settings
from retinue.operations.doctor.findings import Finding, failed, ok, warning
from retinue.operations.doctor.machine import is_open_to_others
from retinue.operations.upgrading import moved_note

CONNECT_SECONDS = 5
MAX_CLOCK_DRIFT = 5
_RESTORE = "Stop every server, and restore a backup with `retinue restore`."
_START = "`retinue serve` makes one. If you have one elsewhere, set RETINUE_DATA or RETINUE_DATABASE_URL."


class ReadOnlyDatabase(Database):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if self.is_sqlite:
            self.engine = create_engine("sqlite://", creator=self._open_file, hide_parameters=True)
        else:
            engine = create_engine(self.url, connect_args={"connect_timeout": CONNECT_SECONDS}, hide_parameters=True)
            self.engine = engine.execution_options(postgresql_readonly=True)

    @property
    def file(self) -> Path:
        return Path(str(self.url.database)).resolve()

    def _open_file(self) -> sqlite3.Connection:
        # Even a reader leaves a log and its index behind. Where there is no log, nobody has the file open.
        mode = "mode=ro" if Path(f"{self.file}-wal").exists() else "immutable=1"
        return sqlite3.connect(f"{self.file.as_uri()}?{mode}", uri=True, isolation_level=None)


def check_database(database: ReadOnlyDatabase) -> Iterator[Finding]:
    """Check the database itself. The first finding is ok only if the database can be read."""
    if database.is_sqlite and not database.file.exists():
        yield warning(f"There is no database at {database.place}.", _START)
        return
    if database.is_sqlite and (note := moved_note(database)).exists():
        yield failed("This installation has moved to PostgreSQL.", f"Set RETINUE_DATABASE_URL, or delete {note}.")
        return
    try:
        with database.reading() as session:
            yield from (_check_sqlite if database.is_sqlite else _check_postgres)(session, database.place)
    except (DBAPIError, sqlite3.Error) as error:
        cause = " ".join(str(getattr(error, "orig", error)).split())
        reach = "Check that PostgreSQL runs, and the host, name, user and password in RETINUE_DATABASE_URL."
        own = f"Check that this user owns the file. If it is damaged: {_RESTORE}"
        yield failed(f"Could not read {database.place}: {cause}", own if database.is_sqlite else reach)


def _check_sqlite(session: Session, place: str) -> Iterator[Finding]:
    verdict = session.run(text("PRAGMA quick_check(1)")).scalar_one()
    if verdict == "ok":
        yield ok(f"{place} passes SQLite {sqlite3.sqlite_version}'s quick check.")
    else:
        yield failed(f"{place} is damaged: {' '.join(verdict.split())}", _RESTORE)


def _check_postgres(session: Session, place: str) -> Iterator[Finding]:
    def setting(name: str) -> str:
        return str(session.run(select(func.current_setting(name))).scalar_one())

    if (encoding := setting("server_encoding")) != "UTF8":
        yield failed(f"{place} is encoded as {encoding}.", "Use a database made with ENCODING 'UTF8'.")
        return
    yield ok(f"{place} answers, with PostgreSQL {setting('server_version')}.")
    if session.run(select(func.pg_is_in_recovery())).scalar_one():
        yield failed("It is a standby, which takes no writes.", "Point RETINUE_DATABASE_URL at the primary.")
    for name in ("fsync", "synchronous_commit"):
        if setting(name) == "off":
            yield warning(f"{name} is off, so a crash can lose acknowledged writes.", f"Set {name} = on.")
    drift = abs((session.run(select(func.clock_timestamp())).scalar_one() - clock.now()).total_seconds())
    if drift > MAX_CLOCK_DRIFT:
        cause = f"Its clock is {drift:,.0f} seconds from this machine's. Processes may take each other for dead."
        yield warning(cause, "Keep all clocks in time with NTP.")


def check_schema(database: ReadOnlyDatabase) -> Iterator[Finding]:
    scripts = ScriptDirectory.from_config(alembic_config())
    with database.engine.connect() as connection:
        current = MigrationContext.configure(connection).get_current_revision()
    if current == (head := scripts.get_current_head()):
        yield ok(f"The tables are at version {head}, which is current.")
    elif current is None:
        yield warning("The database has none of Retinue's tables.", _START.replace("makes one", "makes them"))
    elif current in {script.revision for script in scripts.walk_revisions()}:
        yield warning(
            f"The tables are at version {current}, before {head}.", "Stop the older servers, and start this one."
        )
    else:
        yield failed(
            f"The tables are at version {current}, which is unknown.", "Use the newer Retinue that wrote them."
        )


def check_key(session: Session) -> Iterator[Finding]:
    settings = session.database.settings
    key_id = session.exec(select(InstanceKey.id)).first()
    if key_id is None:
        yield warning("The database has no instance key yet.", "`retinue serve` gives it one.")
        return
    waiting = waiting_key_file(settings, key_id)  # After a crash in a rotation. The next start puts it in place.
    file = waiting if waiting.exists() else key_file(settings)
    fix = "Put the key back from a backup. If it is gone for good, run `retinue reset-key`."
    if settings.secret_key:
        secret = settings.secret_key.get_secret_value()
        source = "RETINUE_SECRET_KEY"
    elif file.exists():
        secret = file.read_text(encoding="utf-8-sig", errors="replace").strip()
        source = str(file)
        if is_open_to_others(file):
            yield warning(f"Other users of this machine may read {file}.", f"Run `chmod 600` on {file}.")
    else:
        yield failed(f"There is no {file}, and RETINUE_SECRET_KEY is not set.", fix)
        return
    if Keyring(secret).key_id == key_id:
        yield ok(f"The key in {source} is the database's.")
    else:
        yield failed(f"The key in {source} is not the one that the database is sealed with.", fix)
