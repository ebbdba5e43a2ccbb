"""Bringing a database to this release: only when nobody else has it open, and after a backup."""

import logging
from pathlib import Path

from sqlalchemy import inspect

from retinue.core.db import Database
from retinue.core.db.startup import is_open_elsewhere, known_version, latest_version, migrate
from retinue.core.problems import Code, Refused, refusal
from retinue.jobs.presence import living_addresses
from retinue.jobs.tables import Process
from retinue.operations.backup import backups_folder, dated, write_backup

KEPT_BACKUPS = 3
_BACKUP = "before-upgrade"

log = logging.getLogger(__name__)


def upgrade(database: Database) -> None:
    """Migrate the database if it is behind, after a backup. Call this with the startup lock held."""
    if database.is_sqlite and (note := moved_note(database)).exists():
        raise refusal(
            Code.UNAVAILABLE,
            f"This installation has moved to PostgreSQL. Set RETINUE_DATABASE_URL, or delete {note} to go back to "
            "the SQLite database as it was then.",
        )
    current = known_version(database)
    if current == latest_version():
        return
    if current is not None:
        require_solitude(database, "This Retinue has to upgrade the database, which an older one is using.")
        if database.settings.backup_before_upgrade:
            _back_up(database)
    migrate(database)


def require_solitude(database: Database, cause: str) -> None:
    """Refuse if another process has the database open.

    Call this with the startup lock held, which keeps anyone from opening it afterwards.
    """
    # A process whose connection was cut has lost its lock, but not its heartbeat.
    with database.reading() as session:
        announces = inspect(session.connection()).has_table(str(Process.__tablename__))
        alive = living_addresses(session) if announces else []
    if alive or is_open_elsewhere(database):
        where = "".join(f" One is at {url}." for url in [url for url in alive if url][:1])
        advice = "Stop every server, worker, command and script first."
        raise refusal(Code.IN_USE, f"{cause} {advice}{where} Nothing was changed.")


def moved_note(database: Database) -> Path:
    return Path(f"{database.url.database}.moved")


def _back_up(database: Database) -> None:
    folder = backups_folder(database.settings)
    file = folder / f"{dated(_BACKUP)}.zip"
    try:
        write_backup(database, file)
    except Refused as refused:
        advice = "The database was not upgraded. To go without this backup, set RETINUE_BACKUP_BEFORE_UPGRADE=false."
        raise refusal(Code.UNAVAILABLE, f"{refused}. {advice}") from refused
    # An upgrade that fails is tried again and again, and must not fill the disk.
    for old in sorted(folder.glob(f"{_BACKUP}-*.zip"))[:-KEPT_BACKUPS]:
        old.unlink()
    log.warning("Upgrading the database. A backup, without the instance key, is in %s", file)
