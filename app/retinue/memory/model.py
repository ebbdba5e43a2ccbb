"""A space, and who may read and write it."""

from dataclasses import dataclass
from enum import StrEnum

from retinue.spec.memory import SELF

# The person of an entry from version 0.1.0 whose run is gone. Nobody's runs recall it, and admins see it.
UNKNOWN_PERSON = "unknown"
_PART = "/"


class SpaceKind(StrEnum):
    """Whose a space is."""

    OWN = "own"
    PROJECT = "project"
    SHARED = "shared"


@dataclass(frozen=True, slots=True)
class Rules:
    """The keys of the agents that may read, and write. None is any agent that names the space, or an inline config."""

    readers: frozenset[int] | None = None
    writers: frozenset[int] | None = None

    def narrower_than(self, old: "Rules") -> bool:
        pairs = (self.readers, old.readers), (self.writers, old.writers)
        return any(now is not None and (before is None or not now >= before) for now, before in pairs)


@dataclass(frozen=True, slots=True)
class Space:
    key: str  # Never that of another space, deleted ones included.
    ref: str
    title: str
    rules: Rules
    revision: int = 1
    epoch: int = 1  # Rises whenever the rules narrow.
    agent_key: int | None = None
    kept: bool = False  # An agent's own space that outlived it.

    @property
    def kind(self) -> SpaceKind:
        return SpaceKind.OWN if self.ref == SELF else SpaceKind(self.ref.partition(":")[0])

    def readable_by(self, agent_key: int | None) -> bool:
        return self.rules.readers is None or agent_key in self.rules.readers

    def writable_by(self, agent_key: int | None) -> bool:
        return self.readable_by(agent_key) and (self.rules.writers is None or agent_key in self.rules.writers)


def own_space(agent_key: int) -> Space:
    """Return an agent's own space, which has no row until the first write."""
    owner = frozenset({agent_key})
    return Space(f"agent_{agent_key}", SELF, "Own memory", Rules(owner, owner), agent_key=agent_key)


def personal_key(own_key: str, person_id: str) -> str:
    """Return the key of the part of an agent's own space that is one person's."""
    return f"{own_key}{_PART}{person_id}"


def split_key(space_key: str) -> tuple[str, str | None]:
    """Return the key of the whole space, and the person if this is the key of a personal part."""
    whole, _, person_id = space_key.partition(_PART)
    return whole, person_id or None
