"""Matching the lines of two texts, in bounded time and memory."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from rapidfuzz.distance import Indel, Levenshtein

# Both limits count pairs of lines, in the part between the first and the last difference.
_MAX_PAIRS_EXACT = 100_000_000  # The longest common subsequence takes a bit of memory for each pair.
_MAX_PAIRS = 2_500_000_000  # Past this, that part counts as replaced whole.
_LINE = re.compile(r"([^\r\n]*)(\r\n|\r|\n|\Z)")


class Span(NamedTuple):
    """Lines `start` to `stop` of the old text, and what stands for them in the new one."""

    is_equal: bool
    start: int
    stop: int
    new_start: int
    new_stop: int


def matching_blocks(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int, int]]:
    """Return the runs of equal lines, in the form of `difflib.SequenceMatcher.get_matching_blocks`."""
    shorter = min(len(old), len(new))
    head = next((n for n in range(shorter) if old[n] != new[n]), shorter)
    tail = next((n for n in range(shorter - head) if old[~n] != new[~n]), shorter - head)
    old_end = len(old) - tail
    new_end = len(new) - tail
    pairs = (old_end - head) * (new_end - head)
    blocks = [(0, 0, head)]
    if pairs <= _MAX_PAIRS:
        metric = Indel if pairs <= _MAX_PAIRS_EXACT else Levenshtein
        found = metric.editops(old[head:old_end], new[head:new_end]).as_matching_blocks()
        blocks += [(block.a + head, block.b + head, block.size) for block in found]
    blocks.append((old_end, new_end, tail))
    return [*(block for block in blocks if block[2]), (len(old), len(new), 0)]


def align(old: Sequence[str], new: Sequence[str]) -> list[Span]:
    """Divide both texts, from top to bottom, into spans that are equal and spans that differ."""
    spans = []
    old_at = new_at = 0
    for start, new_start, size in matching_blocks(old, new):
        if (old_at, new_at) != (start, new_start):
            spans.append(Span(False, old_at, start, new_at, new_start))
        old_at = start + size
        new_at = new_start + size
        if size:
            spans.append(Span(True, start, old_at, new_start, new_at))
    return spans


def keep_line_ends(text: str, saved: str) -> str:
    """Return the text with the line ends of the saved text, since a textarea turns them all into LF.

    Lines that stay get their own back, and new lines get the commonest one.
    """
    lines = _LINE.findall(text)
    old = _LINE.findall(saved)
    kinds = Counter(end for _, end in old if end)
    ends = [kinds.most_common(1)[0][0] if kinds else "\n"] * len(lines)
    if len(kinds) > 1:
        for span in align([line for line, _ in old], [line for line, _ in lines]):
            for (_, end), index in zip(old[span.start : span.stop], range(span.new_start, span.new_stop), strict=False):
                ends[index] = end or ends[index]
    return "".join(line + (end and kept) for (line, end), kept in zip(lines, ends, strict=True))
