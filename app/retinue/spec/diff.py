"""Two- and three-way comparison of documents, leaf by leaf. None stands for a field that is not set."""

from dataclasses import dataclass

from retinue.core.canonical import Document, Json, same
from retinue.core.paths import Path, format_path
from retinue.spec.fields import FIELDS, field_of
from retinue.spec.flows.credentials import masked
from retinue.spec.patch import Leaves, Patch, leaves

_ORDER = {path: index for index, path in enumerate(FIELDS)}


@dataclass(frozen=True)
class Change:
    """For showing: it never holds a plain credential. `changed_leaves` has the values themselves."""

    path: Path
    before: Json
    after: Json

    def __post_init__(self) -> None:
        object.__setattr__(self, "after", masked(self.after, self.path))


@dataclass(frozen=True)
class Comparison:
    """One path as it was when the edit began, as it is saved now, and as the edit has it."""

    path: Path
    base: Json
    saved: Json
    submitted: Json
    is_submitted: bool

    def __post_init__(self) -> None:
        object.__setattr__(self, "submitted", masked(self.submitted, self.path))

    @property
    def overlaps(self) -> bool:
        return self.is_submitted and not same(self.base, self.saved) and not same(self.saved, self.submitted)


def _paths(*sides: Leaves) -> list[Path]:
    def position(path: Path) -> tuple[int, str]:
        field = field_of(path)
        return _ORDER[field.path] if field else len(_ORDER), format_path(path)

    return sorted({path for side in sides for path in side}, key=position)


def changed_leaves(before: Document, after: Document) -> Leaves:
    """The edits of the patch that turns one into the other."""
    old, new = leaves(before), leaves(after)
    return {path: new.get(path) for path in _paths(old, new) if not same(old.get(path), new.get(path))}


def diff(before: Document, after: Document) -> list[Change]:
    old = leaves(before)
    return [Change(path, old.get(path), value) for path, value in changed_leaves(before, after).items()]


def compare(base: Document, saved: Document, submitted: Document, patch: Patch) -> list[Comparison]:
    """Each path that the patch names, or that was saved since the base. `submitted` is the patched document."""
    sides = leaves(base), leaves(saved), leaves(submitted)
    rows = (
        Comparison(path, sides[0].get(path), sides[1].get(path), sides[2].get(path), patch.touches(path))
        for path in _paths(*sides)
    )
    return [row for row in rows if row.is_submitted or not same(row.base, row.saved)]
