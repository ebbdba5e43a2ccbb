"""What a check of the log finds, and following one chain link by link."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import StrEnum

from retinue.audit.chains import Checkpoint, Head
from retinue.audit.tables import ChainHead
from retinue.core.crypto.sealing import Keyring
from retinue.core.data.canonical import Json

MAX_BREAKS = 100


class BreakKind(StrEnum):
    """What happened to a chain. CUT is the loss of its newest links, or of all of it."""

    EDITED = "edited"
    REMOVED = "removed"
    ADDED = "added"
    CUT = "cut"


@dataclass(frozen=True)
class Break:
    chain: str
    position: int | None
    kind: BreakKind
    message: str


class Broken(Exception):
    def __init__(self, chain: str, position: int | None, kind: BreakKind, message: str) -> None:
        self.found = Break(chain, position, kind, message)


@dataclass
class Verification:
    chains: int = 0
    links: int = 0
    unchecked: int = 0
    breaks: list[Break] = field(default_factory=list)  # The first break of each chain.

    @property
    def intact(self) -> bool:
        return not self.breaks

    def note(self, found: Break) -> None:
        if len(self.breaks) < MAX_BREAKS and all(other.chain != found.chain for other in self.breaks):
            self.breaks.append(found)

    @contextmanager
    def checking(self, chain: str) -> Iterator[None]:
        try:
            yield
        except Broken as broken:
            self.note(broken.found)
        except (ValueError, TypeError):  # SQLite stores anything in a column of JSON or of times.
            self.note(Break(chain, None, BreakKind.EDITED, "It holds a value that can't be read."))


def checkpoint_of(keyring: Keyring, head: ChainHead) -> Checkpoint:
    if checkpoint := Checkpoint.of(keyring, head):
        return checkpoint
    raise Broken(head.chain, None, BreakKind.EDITED, "Its checkpoint was not left by a sweep.")


class Walk:
    """A check of one chain, link by link. It raises `Broken` at the first link that is not the one expected."""

    def __init__(self, keyring: Keyring, chain: str, tally: Verification) -> None:
        self._keyring = keyring
        self._tally = tally
        self.head = Head.at(keyring, chain)

    def skip_to(self, checkpoint: Checkpoint) -> None:
        if checkpoint.position > self.head.position:
            self._tally.unchecked += checkpoint.position - max(checkpoint.swept, self.head.position)
            self.head = Head.at(self._keyring, self.head.chain, checkpoint.position, checkpoint.mac)

    def step(self, position: int | None, mac: str | None, content: Json, name: str, is_vouched: bool = False) -> None:
        """`is_vouched` is for a blanked link, whose place, MAC and content have a signature of their own."""
        chain = self.head.chain
        due = self.head.after(self._keyring, content)
        if is_vouched:
            due = Head.at(self._keyring, chain, due.position, mac or "")
        if position is None or position < due.position:
            raise Broken(chain, position, BreakKind.ADDED, f"{name} is not a link of the chain.")
        if position > due.position:
            raise Broken(chain, due.position, BreakKind.REMOVED, f"{name} is there, but the link before it is gone.")
        if mac != due.mac:
            raise Broken(chain, position, BreakKind.EDITED, f"{name} is not as it was written.")
        self.head = due
        self._tally.links += 1

    def end(self, stored: ChainHead) -> None:
        chain = self.head.chain
        reached = self.head.position
        if reached < stored.position:
            message = f"It had {stored.position:,} links, and now ends after {reached:,}."
            raise Broken(chain, reached + 1, BreakKind.CUT, message)
        if Head(chain, stored.position, stored.mac, stored.seal) != self.head:
            message = "Its head was moved, so newer links may have been cut off."
            raise Broken(chain, stored.position + 1, BreakKind.CUT, message)
