"""Builds maps, lists and scalars from libyaml's events, and notes where each begins.

No object of any other class is ever constructed. A subclass decides what anchors, tags, keys and unquoted words mean.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import format_path
from retinue.core.data.validation import MAX_DEPTH
from retinue.core.problems import Code, Problem, Refused

TOO_DEEP = f"The limit is {MAX_DEPTH} levels."
# libyaml reads YAML 1.1, where three of these end a line and the rest are refused. It also refuses the escaped
# surrogate pairs of JSON. So it is given private-use characters in their place, which are swapped back.
_MISREAD = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]|\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w")

Position = tuple[int, int]
Marks = dict[int, dict[str | int, Position]]  # By the id of each map and list, where its entries begin.


def position_of(event: Any) -> Position:
    mark = event.start_mark
    return mark.line + 1, mark.column + 1


class YamlBuilder(ABC):
    def __init__(self, text: str, source: str | None = None) -> None:
        self.marks: Marks = {}
        self._source = source
        self._path: list[str | int] = []
        self._stand_ins: dict[str, str] = {}
        self._as_written: dict[int, str] = {}
        self._in_double_quotes: dict[int, str] = {}
        self.next_event: Callable[[], Any] = yaml.CBaseLoader(self._with_stand_ins(text)).get_event

    @abstractmethod
    def node(self, event: Any) -> Json:
        """Deal with the event's anchor and tag, and return its value, which `build` makes."""

    @abstractmethod
    def unquoted(self, event: Any, text: str) -> Json:
        """Return what a scalar without quotes stands for."""

    @abstractmethod
    def key(self, event: Any, value: Json) -> str:
        """Return the text of a key that was read as this value."""

    @abstractmethod
    def add_entry(self, entries: Document, key: str, event: Any) -> None:
        """Read the value of the key that `event` begins, and put it into the map."""

    def build(self, event: Any) -> Json:
        if type(event) is yaml.ScalarEvent:
            return self._scalar(event)
        if len(self._path) >= MAX_DEPTH:
            raise self.refusal_at(event, TOO_DEEP, Code.LIMIT_EXCEEDED)
        return self._map() if type(event) is yaml.MappingStartEvent else self._list()

    def refusal_at(self, event: Any, message: str, code: Code = Code.INVALID) -> Refused:
        return self.refusal(message, position_of(event), code)

    def refusal(self, message: str, position: Position, code: Code = Code.INVALID) -> Refused:
        return Refused(Problem(code, message, format_path(self._path) or None, self._source, *position))

    def _list(self) -> list[Json]:
        items: list[Json] = []
        marks = self.marks[id(items)] = {}
        while type(event := self.next_event()) is not yaml.SequenceEndEvent:
            marks[len(items)] = position_of(event)
            self._path.append(len(items))
            items.append(self.node(event))
            self._path.pop()
        return items

    def _map(self) -> Document:
        entries: Document = {}
        marks = self.marks[id(entries)] = {}
        while type(event := self.next_event()) is not yaml.MappingEndEvent:
            key = self._key(event)
            self._path.append(key)
            self.add_entry(entries, key, event)
            marks[key] = position_of(event)
            self._path.pop()
        return entries

    def _key(self, event: Any) -> str:
        if not isinstance(event, yaml.CollectionStartEvent):
            return self.key(event, self.node(event))
        self._path.append("?")  # A map or a list as a key, as in `{{name}}`, counts as a level too.
        value = self.node(event)
        self._path.pop()
        return self.key(event, value)

    def _scalar(self, event: Any) -> Json:
        text: str = event.value
        if self._stand_ins:
            text = text.translate(self._in_double_quotes if event.style == '"' else self._as_written)
        return text if event.style else self.unquoted(event, text)

    def _with_stand_ins(self, text: str) -> str:
        def unused() -> Iterator[str]:
            taken = {*re.findall("[\U000f0000-\U0010ffff]", text)}
            taken |= {chr(int(code, 16)) for code in re.findall(r"\\U(000[fF][\da-fA-F]{4})", text)}
            yield from (char for char in map(chr, range(0xF0000, 0xFFFFE)) if char not in taken)
            raise self.refusal("There are too many different private-use characters.", (1, 1), Code.LIMIT_EXCEEDED)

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
