"""What is remembered of one person: all that their runs wrote, to their own parts and to common spaces.

The caller has checked that the actor is that person, speaks for them, or is an admin who exports or erases them.
"""

from collections.abc import Iterator

from retinue.audit.log import record
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.db.paging import MAX_PAGE, Page, Window
from retinue.core.problems import Code, refusal
from retinue.memory.backend import StoredEntry
from retinue.memory.current import backend
from retinue.memory.entries import remove
from retinue.memory.spaces import audit_name, drop_parts, hold, stored_spaces


def entries_of(session: Session, person_id: str, window: Window) -> Page[StoredEntry]:
    return backend().of_person(session, person_id, window)


def all_entries_of(session: Session, person_id: str) -> Iterator[StoredEntry]:
    page = entries_of(session, person_id, Window(MAX_PAGE))
    yield from page.items
    while page.has_next:
        page = entries_of(session, person_id, Window(MAX_PAGE, page.end_cursor))
        yield from page.items


def entry_of(session: Session, person_id: str, entry_id: str) -> StoredEntry:
    entry = backend().get(session, entry_id)
    if entry is None or entry.person_id != person_id:
        raise refusal(Code.NOT_FOUND, f'There is no entry "{entry_id}".', "id")
    return entry


def delete_entry_of(session: Session, actor: Actor, person_id: str, entry_id: str) -> None:
    (space,) = stored_spaces(session, [entry_of(session, person_id, entry_id).space_key]).values()
    hold(session, space)
    remove(session, entry_of(session, person_id, entry_id))  # Read again, now that nobody else can change it.
    record(session, actor, "memory.entry.delete", entry_id, space=audit_name(space))


def delete_entries_of(session: Session, person_id: str) -> int:
    """Delete all that is remembered of the person, and return how many entries that was."""
    keys = {entry.space_key for entry in all_entries_of(session, person_id)}
    for _, space in sorted(stored_spaces(session, list(keys)).items()):
        hold(session, space)
    entries = list(all_entries_of(session, person_id))
    for entry in entries:
        if not entry.is_personal:
            remove(session, entry)
    drop_parts(session, person_id=person_id)
    return len(entries)
