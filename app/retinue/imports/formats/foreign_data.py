"""Other programs' YAML and JSON: lenient about syntax, strict about size. No message quotes the text."""

import json
import re
from collections.abc import Iterator

import jsonc  # type: ignore[import-untyped]
import yaml

from retinue.core.data.canonical import Document, Json
from retinue.core.data.validation import MAX_DEPTH, storable, unstorable
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.spec.config import MAX_DOCUMENT_BYTES

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{0,14}[1-9]|\.0)?")
_NODE_COST = 16  # As characters, so that an alias of many empty nodes counts too.
# The library takes quadratic time over strings and comments that never end.
_ALL_CLOSED = re.compile(r"""(?:[^"/]++|"(?:[^"\\]++|\\.)*+"|//[^\n]*+|/\*(?>.*?\*/))*+""", re.DOTALL)
_TOO_DEEP = f"The limit is {MAX_DEPTH} levels."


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
        raise refusal(Code.LIMIT_EXCEEDED, _TOO_DEEP) from None
    except ValueError:
        raise refusal(Code.LIMIT_EXCEEDED, "A number is too long.") from None
    return _storable(value)


def read_foreign_yaml(text: str) -> Json:
    """Anchors and merge keys work. Tags are ignored, so nothing is ever constructed."""
    try:
        events = yaml.parse(text, _LOADER)
        builder = _Builder(events, MAX_DOCUMENT_BYTES + len(text))
        documents = [builder.node(next(events), 0) for e in events if isinstance(e, yaml.DocumentStartEvent)]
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
        if key in found and found[key] != value:
            raise refusal(Code.INVALID, f'The key "{storable(key[:64])}" is there twice, with different values.')
        found[key] = value
    return found


class _Builder:
    def __init__(self, events: Iterator[yaml.Event], allowance: int) -> None:
        self._events = events
        self._allowance = allowance
        self._size = 0
        self._anchors: dict[str, tuple[Json, int]] = {}

    def node(self, event: yaml.Event, depth: int) -> Json:
        assert isinstance(event, yaml.NodeEvent)
        if depth > MAX_DEPTH:
            raise refusal(Code.LIMIT_EXCEEDED, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _syntax("This is invalid YAML: an alias has no anchor.", event.start_mark.line + 1)  # type: ignore[union-attr]
            value, size = self._anchors[event.anchor]
            self._grow(size)
            return value
        before = self._size
        value = self._scalar(event) if isinstance(event, yaml.ScalarEvent) else self._collection(event, depth)
        self._grow(_NODE_COST)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _scalar(self, event: yaml.ScalarEvent) -> Json:
        """A number that would not read back as written, such as 1.10 or 007, stays text."""
        self._grow(len(event.value))
        if not event.implicit[0]:
            return event.value
        if _NUMBER.fullmatch(event.value):
            return json.loads(event.value)
        return _WORDS.get(event.value.lower(), event.value)

    def _collection(self, start: yaml.Event, depth: int) -> Json:
        nodes = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            nodes.append(self.node(event, depth + 1))
        if isinstance(start, yaml.SequenceStartEvent):
            return nodes
        keys = (key if isinstance(key, str) else json.dumps(key) for key in nodes[::2])
        own = _distinct(list(zip(keys, nodes[1::2], strict=True)))
        merged = own.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            own |= {key: value for key, value in base.items() if key not in own} if isinstance(base, dict) else {}
        return own

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > self._allowance:
            raise refusal(Code.LIMIT_EXCEEDED, "The limit is 8 MiB for a document with its aliases written out.")
