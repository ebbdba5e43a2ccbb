"""Keeps identifiers that no trusted source gave out of an answer."""

import json
import string
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from retinue.core.data.canonical import Json, canonical
from retinue.core.data.patterns import compiled
from retinue.core.data.validation import storable
from retinue.spec.flows.readings import drawn, readings
from retinue.spec.flows.sections import FilterAction, OutputFilter

WITHHELD = "This answer was withheld, because it held details that could not be confirmed."
REDACTION = "[redacted]"


class FilterOutcome(StrEnum):
    """What the output filter did to an answer."""

    PASSED = "passed"
    WITHHELD = "withheld"
    REDACTED = "redacted"


@dataclass(frozen=True)
class Trusted:
    """A slot's value that the model didn't write, a successful tool result or a staff answer: text, or any JSON."""

    value: Json
    arguments: Json = None  # For a tool result: what the model itself passed. Their echo vouches for nothing.


@dataclass(frozen=True)
class Filtered:
    outcome: FilterOutcome
    text: str  # What the visitor gets.
    patterns: list[str] = field(default_factory=list)  # The names of those with an untrusted match.


def filter_answer(rules: OutputFilter, answer: str, sources: Iterable[Trusted]) -> Filtered:
    judge = _Judge(rules, list(sources))
    untrusted = judge.untrusted(answer)
    names = sorted({*untrusted, *judge.untrusted(drawn(answer))})
    if not names:
        return Filtered(FilterOutcome.PASSED, answer)
    if rules.action is FilterAction.REDACT:
        redacted = _redacted(answer, [span for spans in untrusted.values() for span in spans])
        # What only a Markdown parser puts together has no one place in the text, so that answer is withheld.
        if not judge.untrusted(drawn(redacted).replace(REDACTION, "\n")):
            return Filtered(FilterOutcome.REDACTED, redacted, names)
    return Filtered(FilterOutcome.WITHHELD, WITHHELD, names)


class _Judge:
    """Reads the sources only once an answer has a match."""

    def __init__(self, rules: OutputFilter, sources: list[Trusted]) -> None:
        self._patterns = rules.patterns
        self._sources = sources
        self._known: dict[str, set[str]] = {}

    def untrusted(self, text: str) -> dict[str, list[tuple[int, int]]]:
        """Return where the text has a match that no source gave, by the name of the pattern."""
        found: dict[str, list[tuple[int, int]]] = {}
        for reading in readings(text):
            for name, pattern in self._patterns.items():
                for start, end in _spans(pattern, reading.text):
                    if reading.text[start:end] not in self._vouched_for(pattern):
                        found.setdefault(name, []).append(reading.source_of(start, end))
        return found

    def _vouched_for(self, pattern: str) -> set[str]:
        if pattern not in self._known:
            each = (_matches(pattern, given) - _matches(pattern, echoed) for given, echoed in self._texts)
            self._known[pattern] = set().union(*each)
        return self._known[pattern]

    @cached_property
    def _texts(self) -> list[tuple[list[str], list[str]]]:
        return [(_read(source.value), _read(source.arguments)) for source in self._sources]


def _read(value: Json) -> list[str]:
    return [reading.text for text in texts_in(value) for reading in readings(text)]


def _redacted(answer: str, spans: list[tuple[int, int]]) -> str:
    pieces = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [answer[done:start], REDACTION]
        done = max(done, end)
    return "".join(pieces) + answer[done:]


def _matches(pattern: str, texts: list[str]) -> set[str]:
    return {text[start:end] for text in texts for start, end in _spans(pattern, text)}


def _spans(pattern: str, text: str) -> Iterator[tuple[int, int]]:
    """A match that cuts a run of digits or letters takes in the rest: `\\d{4}` must not find 1234 in 12345."""
    done = 0
    for found in compiled(pattern).finditer(storable(text)):
        start, end = found.span()
        if start == end or end <= done:
            continue
        while start > done and _same_run(text[start - 1], text[start]):
            start -= 1
        while end < len(text) and _same_run(text[end - 1], text[end]):
            end += 1
        done = end
        yield start, end


def _same_run(a: str, b: str) -> bool:
    return any(a in kind and b in kind for kind in (string.digits, string.ascii_letters))


def texts_in(value: Json) -> Iterator[str]:
    """Tools often answer with JSON as text, whose escapes would hide or lengthen a match."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        with suppress(ValueError, RecursionError):
            value = json.loads(value, parse_float=str, parse_int=str)
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif value is not None:
        yield canonical(value)
