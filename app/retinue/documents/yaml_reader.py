"""Reads one mapping under the YAML 1.2 core schema, and refuses whatever could make it mean two things."""

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import yaml

from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path, parse_path
from retinue.core.data.validation import RESERVED_KEYS, reserved_key
from retinue.core.problems import Code, Problem, Refused
from retinue.documents.yaml_builder import TOO_DEEP, Marks, Position, YamlBuilder
from retinue.spec.config import MAX_DOCUMENT_BYTES, MAX_VALUES

MAX_DIGITS = 1_000

_NO_TAGS = "A tag (!) is not allowed. If this is text, put it in quotes."
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_NUMBER = re.compile(
    r"(?P<whole>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)|[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"
    r"|(?P<endless>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_LINE_END = re.compile(r"\r\n?|\n")
_SLIPPED_KEY = ("\xa0", "//")
_SLIPS = {
    r"^ *\t *[^\s\"{}\[\]]": "Indent with spaces, not tabs.",
    r"^\s*```": "Leave out the ``` lines around the document.",
    r"^\s*(//|/\*)": "A comment begins with #, not with // or /*.",
    "^ *\xa0|:\xa0": "This line has a no-break space where an ordinary one belongs.",
}


def is_plain_text(text: str) -> bool:
    """Tell whether the text is still read as text when it stands without quotes."""
    return text not in _WORDS and not _NUMBER.fullmatch(text) and not text.startswith(_SLIPPED_KEY)


@dataclass(frozen=True)
class Parsed:
    value: Document
    source: str | None
    _marks: Marks

    def position(self, path: Path) -> tuple[int, Position]:
        """Return how many of the path's steps the text has, and where the last of them is."""
        value: Json = self.value
        found = 0
        position = (1, 1)
        for step in path:
            if (mark := self._marks.get(id(value), {}).get(step)) is None:
                break
            value = value[step]
            found += 1
            position = mark
        return found, position

    def locate(self, problem: Problem, within: Path = ()) -> Problem:
        _, (line, column) = self.position((*within, *(parse_path(problem.path) if problem.path else ())))
        return replace(problem, source=self.source, line=line, column=column)


def read_yaml(text: str, source: str | None = None) -> Parsed:
    """Parse one YAML document, and keep where each value is. JSON is read too, being a part of YAML."""
    text = text.removeprefix("\ufeff")
    _check_text(text, source)
    reader = _StrictReader(text, source)
    return Parsed(reader.read(), source, reader.marks)


def _check_text(text: str, source: str | None) -> None:
    if len(text) > MAX_DOCUMENT_BYTES or len(text.encode(errors="replace")) > MAX_DOCUMENT_BYTES:
        raise Refused(Problem(Code.LIMIT_EXCEEDED, "The limit for a document is 8 MiB.", None, source, 1, 1))
    if found := _FORBIDDEN.search(text):
        lines = _LINE_END.split(text[: found.start()])
        hint = " Save the file as UTF-8." if found[0] == "\0" else ""
        message = f"Text can't hold U+{ord(found[0]):04X}.{hint}"
        raise Refused(Problem(Code.INVALID, message, None, source, len(lines), len(lines[-1]) + 1))


class _StrictReader(YamlBuilder):
    def __init__(self, text: str, source: str | None) -> None:
        super().__init__(text, source)
        self._text = text
        self._values = 0
        self._is_json = bool(re.match(r'\s*\{\s*"', text))

    def read(self) -> Document:
        try:
            return self._document()
        except yaml.MarkedYAMLError as error:
            raise self._syntax(error) from None
        except UnicodeDecodeError:  # libyaml lets a tag's % escapes stand for any bytes, and doesn't say where.
            raise self.refusal(_NO_TAGS, (1, 1)) from None

    def _document(self) -> Document:
        self.next_event()
        start = self.next_event()
        if isinstance(start, yaml.StreamEndEvent):
            raise self.refusal("The document is empty.", (1, 1))
        if start.version not in (None, (1, 2)) or start.tags:
            raise self.refusal_at(start, "Only YAML 1.2 is read, and without tags. Remove the % directive.")
        first = self.next_event()
        if not isinstance(first, yaml.MappingStartEvent):
            raise self.refusal_at(first, self._slip(first.start_mark) or "A document is one map of keys to values.")
        value: Document = self.node(first)
        self.next_event()
        if not isinstance(more := self.next_event(), yaml.StreamEndEvent):
            raise self.refusal_at(more, "A second document begins here. Put each in a file of its own.")
        return value

    def node(self, event: Any) -> Json:
        self._values += 1
        if self._values > MAX_VALUES:
            raise self.refusal_at(
                event, f"The limit for a document is {MAX_VALUES:,} keys and values.", Code.LIMIT_EXCEEDED
            )
        if event.anchor is not None:
            what = "An alias (*)" if isinstance(event, yaml.AliasEvent) else "An anchor (&)"
            raise self.refusal_at(
                event, f"{what} is not allowed. Write the value out, or put it in quotes if it is text."
            )
        if event.tag is not None:
            raise self.refusal_at(event, _NO_TAGS)
        return self.build(event)

    def key(self, event: Any, value: Json) -> str:
        if not isinstance(value, str):
            raise self.refusal_at(event, "A key must be text. Put it in quotes.")
        return value

    def add_entry(self, entries: Document, key: str, event: Any) -> None:
        if key in entries:
            line, _ = self.marks[id(entries)][key]
            raise self.refusal_at(event, f"This duplicate key is on line {line} already.")
        if key in RESERVED_KEYS:
            raise self.refusal_at(event, reserved_key(key))
        if key.startswith(_SLIPPED_KEY) and not event.style and (slip := self._slip(event.start_mark)):
            raise self.refusal_at(event, slip)
        if key == "<<" and not event.style:
            raise self.refusal_at(event, "A merge key (<<) is not allowed. Write the values out.")
        entries[key] = self.node(self.next_event())

    def unquoted(self, event: Any, text: str) -> Json:
        if self._is_json and text in ("NaN", "Infinity", "-Infinity"):
            raise self.refusal_at(event, "A number must be finite.")
        if not (number := _NUMBER.fullmatch(text)):
            return _WORDS.get(text, text)
        if len(text) > MAX_DIGITS or (number["based"] and int(text, 0) >= 10**MAX_DIGITS):
            raise self.refusal_at(event, f"The limit for a number is {MAX_DIGITS:,} digits.", Code.LIMIT_EXCEEDED)
        if number["whole"] or number["based"]:
            return int(text, 10 if number["whole"] else 0)
        if number["endless"] or not math.isfinite(float(text)):
            raise self.refusal_at(event, "A number must be finite.")
        return float(text)

    def _syntax(self, error: yaml.MarkedYAMLError) -> Refused:
        mark: Any = error.problem_mark or error.context_mark
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a far higher limit of its own.
            return self.refusal(TOO_DEEP, (mark.line + 1, mark.column + 1), Code.LIMIT_EXCEEDED)
        if slip := self._slip(mark) or (error.context_mark and self._slip(error.context_mark)):
            return self.refusal(slip, (mark.line + 1, mark.column + 1))
        if "mapping values are not allowed" in str(error.problem):
            cause = "a colon can't stand here. Check the indentation, or put the text in quotes"
        elif error.context_mark and error.context_mark.line != mark.line:
            cause = f"{error.problem}, {error.context} that begins on line {error.context_mark.line + 1}"
        else:
            cause = str(error.problem)
        return self.refusal(f"This is not valid YAML: {cause}.", (mark.line + 1, mark.column + 1))

    def _slip(self, mark: Any) -> str | None:
        """Return advice if the line has something that people often paste or type by mistake."""
        line = [*_LINE_END.split(self._text, mark.line + 1), ""][mark.line]
        return next((message for pattern, message in _SLIPS.items() if re.search(pattern, line)), None)
