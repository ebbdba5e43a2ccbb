"""Two- and three-way comparison of documents, leaf by leaf. None stands for a field that is not set."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from retinue.core.data.canonical import Document, Json, same
from retinue.core.data.paths import Path, format_path
from retinue.spec.fields import FIELDS, field_of
from retinue.spec.flows.credentials import masked
from retinue.spec.merge import Merge, Overlap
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
    """For showing: one path as it was when the edit began, as it is saved now, and as the edit has it."""

    merge: Merge = field(repr=False)  # Only this may hold a plain credential.
    is_submitted: bool

    @property
    def path(self) -> Path:
        return self.merge.path

    @property
    def base(self) -> Json:
        return self.merge.base

    @property
    def saved(self) -> Json:
        return self.merge.saved

    @property
    def submitted(self) -> Json:
        return masked(self.merge.mine, self.path)

    @property
    def merged(self) -> Json:
        return masked(self.merge.result(), self.path)

    @cached_property
    def hunks(self) -> list[Overlap]:
        if self.is_submitted and same(self.base, self.merge.mine) and not same(self.base, self.saved):
            # The change asks for this value by name, so to keep the saved one instead would drop it in silence.
            return [Overlap(self.path, self.base, self.saved, self.submitted)]
        return [replace(overlap, mine=masked(overlap.mine, overlap.path)) for overlap in self.merge.overlaps]

    @property
    def overlaps(self) -> bool:
        return bool(self.hunks)


def in_field_order(paths: Iterable[Path]) -> list[Path]:
    def position(path: Path) -> tuple[int, str]:
        spec = field_of(path)
        return _ORDER[spec.path] if spec else len(_ORDER), format_path(path)

    return sorted(set(paths), key=position)


def changed_leaves(before: Document, after: Document) -> Leaves:
    """The edits of the patch that turns one into the other."""
    old = leaves(before)
    new = leaves(after)
    return {path: new.get(path) for path in in_field_order(old | new) if not same(old.get(path), new.get(path))}


def diff(before: Document, after: Document) -> list[Change]:
    old = leaves(before)
    return [Change(path, old.get(path), value) for path, value in changed_leaves(before, after).items()]


def compare(base: Document, saved: Document, submitted: Document, patch: Patch) -> list[Comparison]:
    """Each path that the patch names. `submitted` is the saved document with the patch."""
    sides = leaves(base), leaves(saved), leaves(submitted)
    named = (path for side in sides for path in side if patch.touches(path))
    return [Comparison(Merge(path, *(side.get(path) for side in sides)), True) for path in in_field_order(named)]
