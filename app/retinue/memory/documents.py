"""Documents in a space. Only their passages are kept, as entries."""

import asyncio
import unicodedata
from dataclasses import dataclass, replace
from typing import Any

from sqlmodel import col, select

from retinue.audit.log import record
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.db import Database, Session
from retinue.core.ids import new_id
from retinue.core.paging import Page, Window
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.core.revisions import revise
from retinue.core.validation import storable
from retinue.memory.backend import NewEntry
from retinue.memory.current import backend
from retinue.memory.formats import parts_of
from retinue.memory.passages import passages_of
from retinue.memory.spaces import Space, audit_name, hold_for, is_shown, stored_spaces
from retinue.memory.tables import DocumentRow

MAX_NAME = 255
MAX_FILES = 50


@dataclass(frozen=True)
class _Upload:
    name: str
    size: int
    passages: list[NewEntry]
    prepared: Any
    pages_without_text: int


async def upload_documents(
    database: Database, actor: Actor, space: Space, files: list[tuple[str, bytes]]
) -> list[DocumentRow]:
    """All of the files or none. One that has the name of a document, in any case, replaces it."""
    actor.require(Permission.EDIT)
    uploads = await asyncio.to_thread(_read_all, space, files)
    return await database.write(_store_all, actor, space, uploads)


def _read_all(space: Space, files: list[tuple[str, bytes]]) -> list[_Upload]:
    if not files:
        raise refusal(Code.INVALID, "Choose a file.", "file")
    if len(files) > MAX_FILES:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit is {MAX_FILES} files at a time.", "file")
    uploads: dict[str, _Upload] = {}
    problems: list[Problem] = []
    for given, content in files:
        name = " ".join(unicodedata.normalize("NFC", storable(given)).split())
        try:
            if name.casefold() in uploads:
                raise refusal(Code.INVALID, "Two of the files have this name.")
            uploads[name.casefold()] = _read(space, name, content)
        except Refused as error:
            problems += (Problem(p.code, f"{name[:MAX_NAME]}: {p.message}", "file") for p in error.problems)
    if problems:
        raise Refused(*problems)
    return list(uploads.values())


def _read(space: Space, name: str, content: bytes) -> _Upload:
    if len(name) > MAX_NAME:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit for a name is {MAX_NAME} characters.")
    parts = parts_of(name, content)
    without_text = sum(1 for part in parts if part.page and not part.text.strip())
    passages = [
        NewEntry(text=passage.text, passage=number, page=passage.page, label=passage.label)
        for number, passage in enumerate(passages_of(name, parts), 1)
    ]
    return _Upload(name, len(content), passages, backend().prepare(space.key, passages), without_text)


def _store_all(session: Session, actor: Actor, space: Space, uploads: list[_Upload]) -> list[DocumentRow]:
    hold_for(session, actor, space)
    return [_store(session, actor, space, upload) for upload in uploads]


def _store(session: Session, actor: Actor, space: Space, upload: _Upload) -> DocumentRow:
    identity: dict[str, Any] = {"space_key": space.key, "folded_name": upload.name.casefold()}
    values: dict[str, Any] = {
        "name": upload.name,
        "size": upload.size,
        "passages": len(upload.passages),
        "pages_without_text": upload.pages_without_text,
        "uploaded_by": actor.label,
        "uploaded_at": clock.now(),
    }
    if row := session.exec(select(DocumentRow).filter_by(**identity)).first():
        revise(session, row, row.revision, **values)
        backend().clear(session, space.key, row.id)
    else:
        session.add(row := DocumentRow(id=new_id("doc"), **identity, **values))
    entries = [replace(passage, document_id=row.id) for passage in upload.passages]
    backend().add(session, space.key, entries, upload.prepared)
    details = {"space": audit_name(space), "name": row.name, "revision": row.revision}
    record(session, actor, "memory.document.upload", row.id, **details)
    return row


def list_documents(session: Session, actor: Actor, space: Space, window: Window) -> Page[DocumentRow]:
    """By name."""
    actor.require(Permission.READ)
    name = col(DocumentRow.folded_name)
    query = select(DocumentRow).filter_by(space_key=space.key).where(name > window.start("")[0]).order_by(name)
    return window.page(session.exec(query.limit(window.limit)).all(), lambda row: (row.folded_name,))


def get_document(session: Session, actor: Actor, document_id: str) -> DocumentRow:
    actor.require(Permission.READ)
    if (row := session.get(DocumentRow, document_id)) and is_shown(session, actor, row.space_key):
        return row
    raise refusal(Code.NOT_FOUND, f'There is no document "{document_id}".', "id")


def delete_document(session: Session, actor: Actor, document_id: str, expected_revision: int) -> None:
    actor.require(Permission.EDIT)
    row = get_document(session, actor, document_id)
    spaces = [hold_for(session, actor, space) for space in stored_spaces(session, [row.space_key]).values()]
    revise(session, row, expected_revision)
    backend().clear(session, row.space_key, row.id)
    session.delete(row)
    record(session, actor, "memory.document.delete", row.id, space=audit_name(spaces[0]), name=row.name)
