"""The text that models are writing in this process, which its followers are given before it is stored.

A delta's sequence number counts characters: it is the number before it, plus the length of its text. So the same text
can be handed out in small pieces and stored in large ones, and a reader can resume from any number in either.
"""

from bisect import bisect_right
from weakref import WeakKeyDictionary

from sqlalchemy.orm import class_mapper

from retinue.core import clock
from retinue.core.data.canonical import Document
from retinue.core.db import Database
from retinue.runtime.events import TextDelta
from retinue.runtime.tables import Event

# Followers are never further ahead of the database than this many characters. Whoever ends a running run early, or
# takes it over, skips as many numbers, so no later event has a number that a lost delta had.
MAX_UNSTORED = 10_000


class LiveText:
    """One answer so far. Nothing else is added to a run's events while it is being written.

    Only the event loop adds to it. A transaction may read it from another thread.
    """

    def __init__(self, run_id: str, attempt: int, start: int, label: Document | None) -> None:
        self.run_id = run_id
        self.attempt = attempt
        self.start = start  # The sequence number of the event before it.
        self.stored = start
        self._label = label
        self._pieces: list[str] = []
        self._ends = [start]

    @property
    def end(self) -> int:
        return self._ends[-1]

    @property
    def shown(self) -> int:
        """The sequence number up to which followers may have it."""
        return min(self.end, self.stored + MAX_UNSTORED)

    def add(self, text: str) -> None:
        self._pieces.append(text)
        self._ends.append(self.end + len(text))

    def between(self, after: int, until: int) -> str:
        first = bisect_right(self._ends, after) - 1
        offset = self._ends[first]
        return "".join(self._pieces[first:])[after - offset : until - offset]

    def row(self, after: int, until: int) -> Document:
        """Return the columns of the delta that has the text between two sequence numbers."""
        return {
            "run_id": self.run_id,
            "sequence": until,
            "kind": TextDelta.kind,
            "data": {"text": self.between(after, until)},
            "label": self._label,
            "created_at": clock.now(),
        }

    def delta_after(self, after: int) -> Event | None:
        """Return all that a follower lacks of it. One who lacks an earlier event must read that first."""
        return _event_of(self.row(after, self.shown)) if self.start <= after < self.shown else None


def _event_of(row: Document) -> Event:
    """Make it as SQLAlchemy makes a row that it has read, which is ten times as quick as its constructor."""
    event: Event = class_mapper(Event).class_manager.new_instance()
    vars(event).update(row)
    return event


_texts: WeakKeyDictionary[Database, dict[str, LiveText]] = WeakKeyDictionary()


def live_texts(database: Database) -> dict[str, LiveText]:
    """Return the answers that are being written in this process, by the id of their run."""
    return _texts.setdefault(database, {})


def without_seen(events: list[Event], after: int) -> list[Event]:
    """Cut from a stored delta the part that a follower has been given, if that number lies inside it."""
    if not (after and events and events[0].kind == TextDelta.kind):
        return events
    first = events[0]
    unseen = first.data["text"][after - first.sequence :]
    return [_event_of(first.model_dump() | {"data": {"text": unseen}}), *events[1:]]
