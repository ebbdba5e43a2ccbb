"""The one reader of the front matter of skills and Markdown agents.

Many of them are not valid YAML, nearly always through a colon in the description or a stray space. Such front matter is
read line by line and written again as valid YAML, so that callers only ever parse that.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from textwrap import dedent

import yaml

from retinue.core.data.validation import MAX_DEPTH
from retinue.core.problems import Code, Problem, Refused, refusal

MAX_FRONT_MATTER = 65_536
READ_BY_LINES = "The front matter is not valid YAML, so it was read line by line. Check the description."

_OPENING = re.compile(r"\s*-{3,}[ \t]*(?:\r\n?|\n)")
_CLOSING = re.compile(r"(?<![^\r\n])(?:-{3,}|\.\.\.)[ \t]*(?![^\r\n])")
_ODD_INDENT = re.compile(r"^[\xa0\u200b\u3000\ufeff]+")  # As text from a web page or a chat has it.
_KEY_LINE = re.compile(r"""(\s*)["']?([A-Za-z_][\w.-]*)["']?[ \t]*[:\uff1a](?!//)\s*(.*)""")
_LISTS = r"(?:(?:dis)?allowed[-_]?)?tools|skills|mcp[-_]?servers|agents|model"
_LIST_KEY = re.compile(_LISTS, re.IGNORECASE)
# These are keys whatever their case, and after a stray space too.
_KNOWN_KEY = re.compile(
    rf"{_LISTS}|name|description|effort|memory|maxTurns|color|permissionMode|hooks|license|metadata|reportsTo",
    re.IGNORECASE,
)
# Descriptions often hold a sample conversation, whose lines look like keys.
_SAMPLE_WORDS = frozenset({"Context", "user", "assistant", "commentary", "example"})
_BLOCK_START = re.compile(r"[>|][+-]?")
_NESTING = {yaml.MappingStartEvent: 1, yaml.SequenceStartEvent: 1, yaml.MappingEndEvent: -1, yaml.SequenceEndEvent: -1}


class NeverEnds(Refused):
    """The dashes that open the front matter have none to close it."""


@dataclass(frozen=True)
class FrontMatter:
    yaml: str  # A valid map, or nothing.
    body: str
    was_valid: bool = True
    rewritten: frozenset[str] = frozenset()  # The keys whose values were taken as plain text.
    unread: tuple[str, ...] = ()  # The lines that belong to no key.

    def continuations(self) -> Iterator[tuple[str, str]]:
        """Yield a key with each further line of its text or its list's texts, before YAML folds them into one."""
        for key, value in _pairs(self.yaml) or ():
            for node in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if isinstance(node, yaml.ScalarNode) and node.start_mark.index >= key.end_mark.index:
                    written = self.yaml[node.start_mark.index : node.end_mark.index]
                    is_rewritten = str(key.value).lower() in self.rewritten
                    lines = (node.value if is_rewritten else written).split("\n")
                    yield from ((str(key.value), line) for line in lines[1:])


@dataclass
class _Entry:
    key: str
    first: str  # What follows the colon.
    rest: list[str] = field(default_factory=list)

    @property
    def source(self) -> str:
        return "\n".join([f"{self.key}: {self.first}", *self.rest])

    @property
    def is_description(self) -> bool:
        return self.key.lower() == "description"


def read_front_matter(text: str) -> FrontMatter | None:
    """Return None if the text has no front matter."""
    opening = _OPENING.match(text)
    if not opening:
        return None
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise NeverEnds(Problem(Code.INVALID, "The front matter never ends. Close it with a line of ---."))
    written = text[opening.end() : closing.start()]
    if len(written) > MAX_FRONT_MATTER:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit for front matter is {MAX_FRONT_MATTER:,} characters.")
    lines = (_ODD_INDENT.sub(" ", line).rstrip(" \t") for line in re.split(r"\r\n?|\n", written))
    header = dedent("\n".join(lines))
    body = text[closing.end() :]
    pairs = _pairs(header)
    if pairs is None or any(key.value in _SAMPLE_WORDS for key, _ in pairs if isinstance(key, yaml.ScalarNode)):
        return _by_lines(header, body)
    return FrontMatter(_with_whole_description(header, pairs), body)


def _pairs(text: str) -> list[tuple[yaml.Node, yaml.Node]] | None:
    """Return the keys and values of a valid map. No value is built, so an alias can't multiply a structure."""
    try:
        depth = 0
        # The scanner takes quadratic time in the depth of brackets, and the C one a hundredth of that.
        for event in yaml.parse(text, yaml.CBaseLoader):
            depth += _NESTING.get(type(event), 0)
            if depth > MAX_DEPTH:
                return None
        root = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError):
        return None
    if root is None:
        return []
    return list(root.value) if isinstance(root, yaml.MappingNode) else None


def _with_whole_description(header: str, pairs: list[tuple[yaml.Node, yaml.Node]]) -> str:
    """Quote a description that YAML would misread.

    It would take the end of "Uses colour #12" for a comment, and "[To be written]" for a list.
    """
    for key, value in pairs:
        start = value.start_mark.index
        end = value.end_mark.index
        if key.value != "description" or header[start : start + 1] == "&" or start < key.end_mark.index:
            continue
        if isinstance(value, yaml.CollectionNode) and value.flow_style:
            return header[:start] + _quoted(header[start:end]) + header[end:]
        is_plain = isinstance(value, yaml.ScalarNode) and value.value and not value.style
        if is_plain and (cut := re.match(r"[ \t]+#\S.*", header[end:])):
            return header[:start] + _quoted(value.value + cut[0]) + header[end + cut.end() :]
    return header


def _by_lines(header: str, body: str) -> FrontMatter:
    entries, unread = _entries(header.split("\n"))
    sources = []
    rewritten = set()
    for entry in entries:
        pairs = _pairs(entry.source)
        if pairs and len(pairs) == 1:
            sources.append(_with_whole_description(entry.source, pairs))
            continue
        rewritten.add(entry.key.lower())
        value, left = (_description(entry), []) if entry.is_description else _plain_value(entry)
        written = f"[{', '.join(map(_quoted, value))}]" if isinstance(value, list) else _quoted(value)
        sources.append(f"{_quoted(entry.key)}: {written}")
        unread += left
    repaired = "\n".join(sources)
    if _pairs(repaired) is None:
        raise refusal(Code.INVALID, "The front matter can't be read. Make it valid YAML.")
    return FrontMatter(repaired, body, False, frozenset(rewritten), tuple(line.strip() for line in unread))


def _entries(lines: list[str]) -> tuple[list[_Entry], list[str]]:
    """Return the keys with their lines, and the lines that come before any key."""
    matches = [_KEY_LINE.fullmatch(line) for line in lines]
    unindented = {found[2].lower() for found in matches if found and not found[1]}
    entries: list[_Entry] = []
    unread = []
    for line, found in zip(lines, matches, strict=True):
        if found and (not entries or _begins_a_key(entries[-1], found[1], found[2], unindented)):
            entries.append(_Entry(found[2], found[3]))
        elif entries:
            entries[-1].rest.append(line)
        elif _says_something(line):
            unread.append(line)
    return entries, unread


def _begins_a_key(above: _Entry, indent: str, key: str, unindented: set[str]) -> bool:
    is_known = bool(_KNOWN_KEY.fullmatch(key))
    if not indent:
        looks_like_prose = key in _SAMPLE_WORDS or key[0].isupper()
        return is_known or not (above.is_description and looks_like_prose)
    if not is_known or key.lower() in unindented:
        return False
    if above.first and not _BLOCK_START.fullmatch(above.first):
        return True  # Nothing can be nested under a value.
    nested = next((line for line in above.rest if line.strip()), None)
    if nested is None:
        return False
    return nested.lstrip().startswith("- ") or len(indent) < len(nested) - len(nested.lstrip())


def _description(entry: _Entry) -> str:
    first = [] if _BLOCK_START.fullmatch(entry.first) else [entry.first]
    text = "\n".join([*first, *entry.rest]).strip()
    return _unquoted(text).replace("\\n", "\n")


def _plain_value(entry: _Entry) -> tuple[str | list[str], list[str]]:
    """Return what can be read of a value that is not valid YAML, and the lines that can't."""
    lines = [line.strip() for line in entry.rest if _says_something(line)]
    if not entry.first:
        items = [line[2:] for line in lines if line.startswith(("- ", "* "))]
        return items, [line for line in lines if not line.startswith(("- ", "* "))]
    text = entry.first
    while lines and text.endswith((",", "[")):
        text += f" {lines.pop(0)}"
    return text.strip("[] ") if _LIST_KEY.fullmatch(entry.key) else _unquoted(text), lines


def _says_something(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text


def _quoted(text: str) -> str:
    return str(yaml.safe_dump(text, default_style='"', width=sys.maxsize)).strip()
