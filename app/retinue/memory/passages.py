"""Cutting a document into passages that are short enough to recall, each with a label to cite."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from retinue.converting.formats import Part
from retinue.core.problems import Code, refusal

MAX_LENGTH = 1_200
MAX_PASSAGES = 5_000
MAX_HEADING = 120

# From the best place to cut to the worst: a paragraph, a sentence, a line, a word.
_BREAKS = [re.compile(pattern) for pattern in (r"\n\n", r"[.!?]\s|[\u3002\uff01\uff1f]", r"\n", r"\s")]


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    label: str
    page: int | None


def passages_of(name: str, parts: Sequence[Part]) -> list[Passage]:
    passages: list[Passage] = []
    for part in parts:
        heading = " ".join(part.heading.split())
        # A heading with nothing under it, or too long for a label, is still something that the document says.
        is_label = part.text.strip() and len(heading) <= MAX_HEADING
        for text in _cut(part.text if is_label else f"{heading}\n\n{part.text}"):
            place = f"page {part.page}" if part.page else heading[:MAX_HEADING] or f"passage {len(passages) + 1}"
            passages.append(Passage(text, f"{name}, {place}", part.page))
        if len(passages) > MAX_PASSAGES:
            message = f"The limit is {MAX_PASSAGES:,} passages. Split it into several files."
            raise refusal(Code.LIMIT_EXCEEDED, message, "file")
    return passages


def _cut(text: str) -> Iterator[str]:
    text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.rstrip() for line in text.split("\n"))).strip()
    start = 0
    while start < len(text):
        end = _end(text, start)
        if passage := text[start:end].strip():
            yield passage
        start = end


def _end(text: str, start: int) -> int:
    limit = start + MAX_LENGTH
    if limit >= len(text):
        return len(text)
    for pattern in _BREAKS:
        if ends := [found.end() for found in pattern.finditer(text, start + MAX_LENGTH // 4, limit)]:
            return ends[-1]
    return limit
