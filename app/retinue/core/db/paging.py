"""Keyset pages: a cursor holds the sort key of the last row, so a page costs the same at any depth."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from retinue.core.problems import Code, refusal

MAX_PAGE = 200
MAX_INT = 2**31 - 1

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: list[T]
    has_next: bool
    end_cursor: str | None


@dataclass(frozen=True, slots=True)
class Window:
    first: int = 50
    after: str | None = None

    def __post_init__(self) -> None:
        if self.first > MAX_PAGE:
            raise refusal(Code.LIMIT_EXCEEDED, f"A page holds at most {MAX_PAGE} results.", "first")
        if self.first < 0:
            raise refusal(Code.INVALID, "Must not be negative.", "first")

    @property
    def limit(self) -> int:
        """How many rows to fetch: one more than the page holds, which tells whether another page follows."""
        return self.first + 1

    def start(self, *beginning: Any) -> tuple[Any, ...]:
        """Return the sort key to continue after, or `beginning` on the first page."""
        if not self.after:
            return beginning
        try:
            key = tuple(json.loads(base64.urlsafe_b64decode(self.after)))
        except (ValueError, TypeError):
            key = ()
        if list(map(type, key)) != list(map(type, beginning)):
            raise refusal(Code.INVALID, "This is not a cursor of this list.", "after")
        return key

    def page(self, rows: Sequence[T], key: Callable[[T], tuple[Any, ...]]) -> Page[T]:
        items = list(rows[: self.first])
        cursor = base64.urlsafe_b64encode(json.dumps(key(items[-1])).encode()).decode() if items else None
        return Page(items, len(rows) > self.first, cursor)
