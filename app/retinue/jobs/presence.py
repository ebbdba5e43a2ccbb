"""Which processes are alive.

Each has a row with a heartbeat, and holds a lock file in its data folder. Where that file can be seen it
decides: a killed process is known dead at once, and one that is only stalled keeps its runs.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout
from sqlalchemy import delete
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.crypto.instance_key import keep_key
from retinue.core.db import Database, Session
from retinue.core.ids import new_id
from retinue.core.problems import Outage
from retinue.core.repeating import repeating
from retinue.jobs.tables import JobHold, Process

HEARTBEAT_SECONDS = 5
SILENCE = timedelta(seconds=30)


# Ends the work that only the process with this id could have done.
Abandon = Callable[[Session, str], None]


@asynccontextmanager
async def present(
    database: Database, abandon: Abandon, url: str | None = None, process_id: str | None = None
) -> AsyncIterator[str]:
    """Announce this process, and yield its id."""
    own_id = process_id or new_id("process")

    def beat(session: Session) -> None:
        keep_key(session)
        session.merge(Process(id=own_id, url=url, heartbeat_at=clock.now()))

    with FileLock(_lock_file(database, own_id)):
        await database.write(beat)
        try:
            async with repeating(HEARTBEAT_SECONDS, lambda: database.write(beat)):
                yield own_id
        finally:
            with suppress(Outage):  # Others find that it is gone.
                await database.write(bury, own_id, abandon)


def living_processes(session: Session) -> list[Process]:
    processes = session.exec(select(Process).order_by(col(Process.heartbeat_at).desc()))
    return [process for process in processes if _is_alive(session.database, process.id, process.heartbeat_at)]


def living_addresses(session: Session) -> list[str | None]:
    """List each process's address. This reads only columns that every release has, so it works before a migration."""
    rows = session.exec(select(Process.id, Process.heartbeat_at, Process.url))
    return [url for process_id, heard_at, url in rows if _is_alive(session.database, process_id, heard_at)]


def dead_processes(session: Session) -> list[str]:
    rows = session.exec(select(Process.id, Process.heartbeat_at))
    return [process_id for process_id, heard_at in rows if not _is_alive(session.database, process_id, heard_at)]


def bury(session: Session, process_id: str, abandon: Abandon) -> None:
    """Forget a process that has ended, and free the jobs that it held."""
    abandon(session, process_id)
    session.run(delete(JobHold).where(col(JobHold.process_id) == process_id))
    session.run(delete(Process).where(col(Process.id) == process_id))
    session.after_commit.append(lambda: _remove(_lock_file(session.database, process_id)))


def _remove(file: Path) -> None:
    with suppress(OSError):  # Windows refuses while the lock is held.
        file.unlink()


def _lock_file(database: Database, process_id: str) -> Path:
    return database.settings.data / "processes" / f"{process_id}.lock"


def _is_alive(database: Database, process_id: str, heard_at: datetime) -> bool:
    file = _lock_file(database, process_id)
    if not file.exists():
        return clock.now() - heard_at < SILENCE
    try:
        with FileLock(file, blocking=False):
            return False
    except Timeout:
        return True


def own_address(session: Session) -> str | None:
    """Return where others reach the installation, or None if there is no RETINUE_PUBLIC_URL and no server runs."""
    serving = (process.url for process in living_processes(session) if process.url)
    address = session.database.settings.public_url or min(serving, default=None)
    return str(address).rstrip("/") if address else None
