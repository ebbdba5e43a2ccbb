"""Other programs' YAML and JSON: lenient about syntax, strict about size. No message quotes the text."""

import json
import re
from collections.abc import Iterator
from typing import Any

import jsonc  # type: ignore[import-untyped]
import yaml

from retinue.core.data.canonical import Document, Json
from retinue.core.data.validation import storable, unstorable
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.documents.yaml_builder import TOO_DEEP, YamlBuilder
from retinue.spec.config import MAX_DOCUMENT_BYTES

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{0,14}[1-9]|\.0)?")
_NODE_COST = 16  # Each node counts as this many characters, so that an alias of many empty nodes counts too.
# The library takes quadratic time over strings and comments that never end.
_ALL_CLOSED = re.compile(r"""(?:[^"/]++|"(?:[^"\\]++|\\.)*+"|//[^\n]*+|/\*(?>.*?\*/))*+""", re.DOTALL)


class BadSyntax(Refused):
    pass


def read_foreign_json(text: str) -> Json:
    try:
        try:
            value = json.loads(text, object_pairs_hook=_distinct)
        except json.JSONDecodeError:
            if not _ALL_CLOSED.fullmatch(text):
                raise
            value = jsonc.loads(text, object_pairs_hook=_distinct)
    except json.JSONDecodeError as error:
        if error.pos >= len(error.doc.rstrip()):
            raise _syntax("This is invalid JSON: the file ends before its last closing brace.") from None
        raise _syntax(f"This is invalid JSON: {error.msg.removesuffix(' at')}.", error.lineno) from None
    except RecursionError:
        raise refusal(Code.LIMIT_EXCEEDED, TOO_DEEP) from None
    except ValueError:
        raise refusal(Code.LIMIT_EXCEEDED, "A number is too long.") from None
    return _storable(value)


def read_foreign_yaml(text: str) -> Json:
    """Parse one YAML document. Anchors and merge keys work. Tags are ignored, so no object is ever constructed."""
    try:
        documents = list(_LenientReader(text.removeprefix("\ufeff")).documents())
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise _syntax(f"This is invalid YAML: {error.problem}.", line) from None
    except yaml.YAMLError:
        raise _syntax("This is invalid YAML: it has a control character.") from None
    except UnicodeDecodeError:
        raise _syntax("This is invalid YAML: the % escapes of a tag (!) are not UTF-8.") from None
    first, *others = [document for document in documents if document is not None] or [None]
    if others:
        raise refusal(Code.INVALID, "The file has several YAML documents. Put each in a file of its own.")
    return _storable(first)


def _syntax(message: str, line: int | None = None) -> BadSyntax:
    return BadSyntax(Problem(Code.INVALID, message, line=line))


def _storable(value: Json) -> Json:
    if problem := next(unstorable(value), None):
        raise Refused(problem)
    return value


def _distinct(pairs: list[tuple[str, Json]]) -> Document:
    found: Document = {}
    for key, value in pairs:
        _add_once(found, key, value)
    return found


def _add_once(entries: Document, key: str, value: Json) -> None:
    if key in entries and entries[key] != value:
        raise refusal(Code.INVALID, f'The key "{storable(key[:64])}" is there twice, with different values.')
    entries[key] = value


class _LenientReader(YamlBuilder):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._allowance = MAX_DOCUMENT_BYTES + len(text)
        self._size = 0
        self._anchors: dict[str, tuple[Json, int]] = {}

    def documents(self) -> Iterator[Json]:
        while (event := self.next_event()) is not None:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self.node(self.next_event())

    def node(self, event: Any) -> Json:
        if isinstance(event, yaml.AliasEvent):
            return self._aliased(event)
        before = self._size
        value = self.build(event)
        if isinstance(value, dict):
            value = _with_merge_key(value)
        self._grow(_NODE_COST + len(getattr(event, "value", "")))
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def unquoted(self, event: Any, text: str) -> Json:
        """Return the value of an unquoted scalar.

        A number that would not read back as written, such as 1.10 or 007, stays text, and so does a tagged word.
        """
        if not event.implicit[0]:
            return text
        if _NUMBER.fullmatch(text):
            return json.loads(text)
        return _WORDS.get(text.lower(), text)

    def key(self, event: Any, value: Json) -> str:
        return value if isinstance(value, str) else json.dumps(value)

    def add_entry(self, entries: Document, key: str, event: Any) -> None:
        _add_once(entries, key, self.node(self.next_event()))

    def _aliased(self, event: Any) -> Json:
        if event.anchor not in self._anchors:
            raise _syntax("This is invalid YAML: an alias has no anchor.", event.start_mark.line + 1)
        value, size = self._anchors[event.anchor]
        self._grow(size)
        return value

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > self._allowance:
            raise refusal(Code.LIMIT_EXCEEDED, "The limit is 8 MiB for a document with its aliases written out.")


def _with_merge_key(entries: Document) -> Document:
    """Add the entries of the maps that `<<` names, where the map has none of its own."""
    merged = entries.pop("<<", [])
    for base in merged if isinstance(merged, list) else [merged]:
        if isinstance(base, dict):
            entries |= {key: value for key, value in base.items() if key not in entries}
    return entries
