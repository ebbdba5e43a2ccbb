"""Matching the lines of two texts, in bounded time."""

import difflib

# difflib is quadratic. Past this many pairs of lines, the part that changed counts as replaced whole.
_MAX_PAIRS = 250_000

Span = tuple[str, int, int, int, int]


def align(old: list[str], new: list[str]) -> list[Span]:
    """As `SequenceMatcher.get_opcodes`."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[~n] != new[~n]), shorter - head)
    old_end, new_end = len(old) - tail, len(new) - tail
    middle: list[Span] = [("replace", head, old_end, head, new_end)]
    if (old_end - head) * (new_end - head) <= _MAX_PAIRS:
        spans = difflib.SequenceMatcher(None, old[head:old_end], new[head:new_end]).get_opcodes()
        middle = [(tag, a + head, b + head, c + head, d + head) for tag, a, b, c, d in spans]
    return [("equal", 0, head, 0, head), *middle, ("equal", old_end, len(old), new_end, len(new))]
