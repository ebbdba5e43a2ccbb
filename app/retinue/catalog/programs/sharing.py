"""On PostgreSQL each process may have a data folder of its own, so the Programs' files go through the database.

A folder keeps a mark of the content at which it last agreed with the database about each file. A file that still
has that content follows the database. One that was changed here goes to the database.
"""

import logging
from functools import partial
from pathlib import Path

from sqlmodel import select

from retinue.catalog.programs.atomic import write_atomically
from retinue.catalog.programs.loading import Source, file_source, program_files, programs_folder
from retinue.catalog.programs.tables import SharedFile
from retinue.core.db import Database, Session
from retinue.core.settings import Settings

ABSENT = "absent"  # In place of a hash. A deleted file keeps its row, for the folders that still have it.

log = logging.getLogger(__name__)


def shared_hashes(session: Session) -> dict[str, str]:
    if session.database.is_sqlite:
        return {}
    return dict(session.exec(select(SharedFile.name, SharedFile.hash)).all())


def share_files(session: Session) -> None:
    """Make this folder and the database agree."""
    if session.database.is_sqlite:
        return
    session.take_turns("program files")
    settings = session.database.settings
    shared = shared_hashes(session)
    local = {path.name: file_source(path) for path in program_files(settings)}
    for name in sorted(shared.keys() | local.keys()):
        source = local.get(name)
        mark = marks_folder(settings) / name
        if Path(name).name != name or (source and source.unreadable):
            continue
        here = source.hash if source else ABSENT
        agreed = mark.read_text() if mark.exists() else ABSENT
        if here == shared.get(name):
            if here != agreed:
                write_atomically(mark, here.encode())
        elif here == agreed and name in shared:
            _fetch(settings, session.get_one(SharedFile, name))
        else:
            session.merge(SharedFile(name=name, hash=here, content=source.content if source else b""))
            session.after_commit.append(partial(write_atomically, mark, here.encode()))


async def current_file(database: Database, name: str) -> Source:
    """Return a file as it is now, without waiting for the next look at the folder.

    Another server may have saved it a moment ago.
    """
    path = programs_folder(database.settings) / name
    source = file_source(path)
    if database.is_sqlite or (await database.read(shared_hashes)).get(name) == source.hash:
        return source
    await database.write(share_files)
    return file_source(path)


def marks_folder(settings: Settings) -> Path:
    return settings.data / "program-marks"


def _fetch(settings: Settings, row: SharedFile) -> None:
    path = programs_folder(settings) / row.name
    try:
        if row.hash == ABSENT:
            path.unlink(missing_ok=True)
        else:
            write_atomically(path.resolve(), row.content)
    except OSError as error:
        log.warning("%s was changed on another server, and can't be changed here: %s", row.name, error.strerror)
    else:
        write_atomically(marks_folder(settings) / row.name, row.hash.encode())
