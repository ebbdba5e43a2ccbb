"""Reads one mapping under the YAML 1.2 core schema, and refuses whatever could make it mean two things."""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path, format_path, parse_path
from retinue.core.data.validation import MAX_DEPTH, RESERVED_KEYS, reserved_key
from retinue.core.problems import Code, Problem, Refused
from retinue.spec.config import MAX_DOCUMENT_BYTES, MAX_VALUES

MAX_DIGITS = 1_000

_TOO_DEEP = f"The limit is {MAX_DEPTH} levels."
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
# libyaml reads YAML 1.1, where three of these end a line and the rest are refused. It also refuses the escaped
# surrogate pairs of JSON. So it is given private-use characters in their place, which are swapped back.
_MISREAD = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]|\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w")
_LINE_END = re.compile(r"\r\n?|\n")
_SLIPPED_KEY = ("\xa0", "//")
_SLIPS = {
    r"^ *\t *[^\s\"{}\[\]]": "Indent with spaces, not tabs.",
    r"^\s*```": "Leave out the ``` lines around the document.",
    r"^\s*(//|/\*)": "A comment begins with #, not with // or /*.",
    "^ *\xa0|:\xa0": "This line has a no-break space where an ordinary one belongs.",
}

Position = tuple[int, int]


def is_plain_text(text: str) -> bool:
    """Whether it is still text when it stands without quotes."""
    return text not in _WORDS and not _NUMBER.fullmatch(text) and not text.startswith(_SLIPPED_KEY)


@dataclass(frozen=True)
class Parsed:
    value: Document
    source: str | None
    _marks: dict[int, dict[str | int, Position]]  # By the id of each map and list, where its entries begin.

    def position(self, path: Path) -> tuple[int, Position]:
        """How many of the path's steps the text has, and where the last of them is."""
        value: Json = self.value
        found = 0
        position = (1, 1)
        for step in path:
            if (mark := self._marks.get(id(value), {}).get(step)) is None:
                break
            value = value[step]
            found = found + 1
            position = mark
        return found, position

    def locate(self, problem: Problem, within: Path = ()) -> Problem:
        _, (line, column) = self.position((*within, *(parse_path(problem.path) if problem.path else ())))
        return replace(problem, source=self.source, line=line, column=column)


def read_yaml(text: str, source: str | None = None) -> Parsed:
    """JSON is read too, being a part of YAML."""
    reader = _Reader(text.removeprefix("\ufeff"), source)
    return Parsed(reader.read(), source, reader.marks)


def _position(event: Any) -> Position:
    mark = event.start_mark
    return mark.line + 1, mark.column + 1


class _Reader:
    def __init__(self, text: str, source: str | None) -> None:
        self.marks: dict[int, dict[str | int, Position]] = {}
        self._text = text
        self._source = source
        self._path: list[str | int] = []
        self._values = 0
        self._is_json = bool(re.match(r'\s*\{\s*"', text))
        self._stand_ins: dict[str, str] = {}
        self._as_written: dict[int, str] = {}
        self._in_double_quotes: dict[int, str] = {}

    def read(self) -> Document:
        text = self._text
        if len(text) > MAX_DOCUMENT_BYTES or len(text.encode(errors="replace")) > MAX_DOCUMENT_BYTES:
            raise self._refusal("The limit for a document is 8 MiB.", (1, 1), Code.LIMIT_EXCEEDED)
        if found := _FORBIDDEN.search(text):
            lines = _LINE_END.split(text[: found.start()])
            hint = " Save the file as UTF-8." if found[0] == "\0" else ""
            raise self._refusal(f"Text can't hold U+{ord(found[0]):04X}.{hint}", (len(lines), len(lines[-1]) + 1))
        self._next: Callable[[], Any] = yaml.CBaseLoader(self._with_stand_ins(text)).get_event
        try:
            return self._document()
        except yaml.MarkedYAMLError as error:
            raise self._syntax(error) from None
        except UnicodeDecodeError:  # libyaml lets a tag's % escapes stand for any bytes, and doesn't say where.
            raise self._refusal(_NO_TAGS, (1, 1)) from None

    def _document(self) -> Document:
        self._next()
        start = self._next()
        if isinstance(start, yaml.StreamEndEvent):
            raise self._refusal("The document is empty.", (1, 1))
        if start.version not in (None, (1, 2)) or start.tags:
            raise self._at(start, "Only YAML 1.2 is read, and without tags. Remove the % directive.")
        first = self._next()
        if not isinstance(first, yaml.MappingStartEvent):
            raise self._at(first, self._slip(first.start_mark) or "A document is one map of keys to values.")
        value: Document = self._node(first)
        self._next()
        if not isinstance(more := self._next(), yaml.StreamEndEvent):
            raise self._at(more, "A second document begins here. Put each in a file of its own.")
        return value

    def _node(self, event: Any) -> Json:
        self._values += 1
        if self._values > MAX_VALUES:
            raise self._at(event, f"The limit for a document is {MAX_VALUES:,} keys and values.", Code.LIMIT_EXCEEDED)
        if event.anchor is not None:
            what = "An alias (*)" if isinstance(event, yaml.AliasEvent) else "An anchor (&)"
            raise self._at(event, f"{what} is not allowed. Write the value out, or put it in quotes if it is text.")
        if event.tag is not None:
            raise self._at(event, _NO_TAGS)
        if type(event) is yaml.ScalarEvent:
            return self._scalar(event)
        if len(self._path) >= MAX_DEPTH:
            raise self._at(event, _TOO_DEEP, Code.LIMIT_EXCEEDED)
        return self._map() if type(event) is yaml.MappingStartEvent else self._list()

    def _list(self) -> list[Json]:
        items: list[Json] = []
        marks = self.marks[id(items)] = {}
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            marks[len(items)] = _position(event)
            self._path.append(len(items))
            items.append(self._node(event))
            self._path.pop()
        return items

    def _map(self) -> Document:
        entries: Document = {}
        marks = self.marks[id(entries)] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._node(event)
            if not isinstance(key, str):
                raise self._at(event, "A key must be text. Put it in quotes.")
            self._path.append(key)
            if key in entries:
                raise self._at(event, f"This duplicate key is on line {marks[key][0]} already.")
            if key in RESERVED_KEYS:
                raise self._at(event, reserved_key(key))
            if key.startswith(_SLIPPED_KEY) and not event.style and (slip := self._slip(event.start_mark)):
                raise self._at(event, slip)
            if key == "<<" and not event.style:
                raise self._at(event, "A merge key (<<) is not allowed. Write the values out.")
            marks[key] = _position(event)
            entries[key] = self._node(self._next())
            self._path.pop()
        return entries

    def _scalar(self, event: Any) -> Json:
        text: str = event.value
        if self._stand_ins:
            text = text.translate(self._in_double_quotes if event.style == '"' else self._as_written)
        if event.style:
            return text
        if self._is_json and text in ("NaN", "Infinity", "-Infinity"):
            raise self._at(event, "A number must be finite.")
        if not (number := _NUMBER.fullmatch(text)):
            return _WORDS.get(text, text)
        if len(text) > MAX_DIGITS or (number["based"] and int(text, 0) >= 10**MAX_DIGITS):
            raise self._at(event, f"The limit for a number is {MAX_DIGITS:,} digits.", Code.LIMIT_EXCEEDED)
        if number["whole"] or number["based"]:
            return int(text, 10 if number["whole"] else 0)
        if number["endless"] or not math.isfinite(float(text)):
            raise self._at(event, "A number must be finite.")
        return float(text)

    def _with_stand_ins(self, text: str) -> str:
        def unused() -> Iterator[str]:
            taken = {*re.findall("[\U000f0000-\U0010ffff]", text)}
            taken |= {chr(int(code, 16)) for code in re.findall(r"\\U(000[fF][\da-fA-F]{4})", text)}
            yield from (char for char in map(chr, range(0xF0000, 0xFFFFE)) if char not in taken)
            raise self._refusal("There are too many different private-use characters.", (1, 1), Code.LIMIT_EXCEEDED)

        free = unused()

        def stand_in(found: re.Match[str]) -> str:
            written = found[0]
            if written == "\\\\" or (len(written) > 1 and not re.fullmatch(r"(\\u[\da-fA-F]{4}){2}", written)):
                return written
            if written not in self._stand_ins:
                char = self._stand_ins[written] = next(free)
                self._as_written[ord(char)] = written
                self._in_double_quotes[ord(char)] = json.loads(f'"{written}"')
            return self._stand_ins[written]

        may_have_any = not text.isascii() or "\\u" in text or "\x7f" in text  # Far quicker than the pattern.
        return _MISREAD.sub(stand_in, text) if may_have_any else text

    def _syntax(self, error: yaml.MarkedYAMLError) -> Refused:
        mark: Any = error.problem_mark or error.context_mark
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a far higher limit of its own.
            return self._refusal(_TOO_DEEP, (mark.line + 1, mark.column + 1), Code.LIMIT_EXCEEDED)
        if slip := self._slip(mark) or (error.context_mark and self._slip(error.context_mark)):
            return self._refusal(slip, (mark.line + 1, mark.column + 1))
        if "mapping values are not allowed" in str(error.problem):
            cause = "a colon can't stand here. Check the indentation, or put the text in quotes"
        elif error.context_mark and error.context_mark.line != mark.line:
            cause = f"{error.problem}, {error.context} that begins on line {error.context_mark.line + 1}"
        else:
            cause = str(error.problem)
        return self._refusal(f"This is not valid YAML: {cause}.", (mark.line + 1, mark.column + 1))

    def _slip(self, mark: Any) -> str | None:
        """What people often paste or type by mistake, if the line has it."""
        line = [*_LINE_END.split(self._text, mark.line + 1), ""][mark.line]
        return next((message for pattern, message in _SLIPS.items() if re.search(pattern, line)), None)

    def _at(self, event: Any, message: str, code: Code = Code.INVALID) -> Refused:
        return self._refusal(message, _position(event), code)

    def _refusal(self, message: str, position: Position, code: Code = Code.INVALID) -> Refused:
        return Refused(Problem(code, message, format_path(self._path) or None, self._source, *position))
