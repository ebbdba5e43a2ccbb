"""Adding, editing and deleting the files of the programs folder."""

import os
import re
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path

from sqlmodel import select

from retinue.audit.log import record
from retinue.catalog.changes import begin_change
from retinue.catalog.programs.atomic import write_atomically
from retinue.catalog.programs.loading import MAX_FILE_BYTES, file_source, program_files, programs_folder
from retinue.catalog.programs.sharing import share_files
from retinue.catalog.programs.syncing import sync_programs
from retinue.catalog.programs.tables import ProgramSource
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import text_hash
from retinue.core.data.validation import storable, unstorable
from retinue.core.db import Database, Session
from retinue.core.problems import Code, Refused, refusal
from retinue.core.settings import Settings


@dataclass(frozen=True)
class FileText:
    text: str
    hash: str


def list_sources(session: Session, actor: Actor) -> list[ProgramSource]:
    actor.require(Permission.READ)
    return sorted(session.exec(select(ProgramSource)), key=lambda row: row.origin)


def get_file(session: Session, actor: Actor, name: str) -> ProgramSource:
    actor.require(Permission.READ)
    row = session.get(ProgramSource, name)
    if row is None or not row.is_file:
        raise _not_found(name)
    return row


def declared_names(session: Session, file: ProgramSource) -> list[str]:
    """Return the names that a file's Programs have or, if it fails to load, those that its text suggests."""
    if not file.error:
        return file.names
    text = file_source(programs_folder(session.database.settings) / file.origin).content.decode(errors="replace")
    return re.findall(r"""(?:\bdef\s+|\bname["']?\s*[=:]\s*["'])([a-z]\w*)""", text)


def read_text(session: Session, actor: Actor, name: str) -> FileText:
    """Return a whole file's text, which is for admins. Everyone else sees only the functions that are Programs."""
    actor.require(Permission.ADMINISTER)
    source = file_source(_existing(session.database.settings, name))
    if source.unreadable:
        raise refusal(Code.UNAVAILABLE, source.unreadable)
    try:
        text = decode_source(source.content)
    except (SyntaxError, UnicodeError, LookupError):
        text = source.content.decode(errors="replace")
    return FileText(storable(text), source.hash)


async def save_file(database: Database, actor: Actor, name: str, text: str, expected_hash: str | None) -> ProgramSource:
    """Write a file and load it.

    Without a hash the file must be new. One that fails to load is saved too, and says why.
    """
    await database.write(write_file, actor, name, text, expected_hash)
    await sync_programs(database, reload={name})
    return await database.read(get_file, actor, name)


async def delete_file(database: Database, actor: Actor, name: str, expected_hash: str) -> None:
    await database.write(_delete, actor, name, expected_hash)
    await sync_programs(database)


def write_file(session: Session, actor: Actor, name: str, text: str, expected_hash: str | None) -> None:
    """Write a file of the programs folder. The caller loads it with `sync_programs` once this is committed."""
    begin_change(session, actor)  # Writers take turns, so nothing comes between the comparison and the write.
    if problems := list(unstorable(text, ("source",))):
        raise Refused(*problems)
    if len(text.encode()) > MAX_FILE_BYTES:
        raise refusal(Code.LIMIT_EXCEEDED, "The limit is 1 MiB.", "source")
    settings = session.database.settings
    share_files(session)
    path = _new(settings, name) if expected_hash is None else _unchanged(settings, name, expected_hash)
    action = "program_file.create" if expected_hash is None else "program_file.update"
    record(session, actor, action, name, hash=text_hash(text))
    try:
        write_atomically(path.resolve(), text.encode())
    except OSError as error:
        raise refusal(Code.UNAVAILABLE, f"{name} can't be written: {error.strerror}.") from None
    share_files(session)


def _delete(session: Session, actor: Actor, name: str, expected_hash: str) -> None:
    begin_change(session, actor)
    share_files(session)
    path = _unchanged(session.database.settings, name, expected_hash)
    record(session, actor, "program_file.delete", name, hash=expected_hash)
    try:
        path.unlink()
    except OSError as error:
        raise refusal(Code.UNAVAILABLE, f"{name} can't be deleted: {error.strerror}.") from None
    share_files(session)


def _not_found(name: str) -> Refused:
    return refusal(Code.NOT_FOUND, f'There is no file "{storable(name)}".', "name")


def _existing(settings: Settings, name: str) -> Path:
    for path in program_files(settings):
        if path.name == name:
            return path
    raise _not_found(name)


def _unchanged(settings: Settings, name: str, expected_hash: str) -> Path:
    path = _existing(settings, name)
    if file_source(path).hash != expected_hash:
        message = f"{name} has changed since it was read. Load it again, then repeat your change."
        raise refusal(Code.CONFLICT, message, "expected_hash")
    return path


def _new(settings: Settings, name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}\.py", name):
        raise refusal(Code.INVALID, "Use up to 100 letters, digits, _ and -, then .py, as in orders.py.", "name")
    path = programs_folder(settings) / name
    if os.path.lexists(path):
        raise refusal(Code.CONFLICT, f'There is a file "{name}" already.', "name")
    return path
