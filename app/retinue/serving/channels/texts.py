"""An answer as chat messages."""

import re
from collections.abc import Callable

_EVERYONE = re.compile(r"(?i)(?<![a-z0-9])@(?=(all|channel|everyone|here)\b)")
_BREAKS = ("\n\n", "\n", ". ", " ")
_FENCE = "```"


def without_pings(text: str) -> str:
    """A word joiner can't be seen, and no chat service or bot takes the result for a mention."""
    return _EVERYONE.sub("@\u2060", text)


def split(text: str, limit: int, escape: Callable[[str], str] = str) -> list[str]:
    """Escaped parts of at most `limit` UTF-16 units. A code block that is cut is closed, and opened again."""
    parts = []
    rest = text.strip()
    in_code = False
    room = limit - 2 * len(f"{_FENCE}\n")
    while rest:
        end = _fitting(rest, room, escape)
        if end < len(rest):
            breaks = (at + len(mark) for mark in _BREAKS if (at := rest.rfind(mark, end // 2, end)) >= 0)
            end = next(breaks, end)
        part = rest[:end].rstrip()
        rest = rest[end:]
        opening = f"{_FENCE}\n" * in_code
        in_code ^= part.count(_FENCE) % 2 == 1
        if part:
            parts.append(opening + escape(part) + f"\n{_FENCE}" * (in_code and bool(rest)))
    return parts


def _fitting(text: str, room: int, escape: Callable[[str], str]) -> int:
    for index, character in enumerate(text):
        room -= len(escape(character)) + (character > "\uffff")
        if room < 0:
            return index
    return len(text)
