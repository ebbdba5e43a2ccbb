"""Markdown that arrives in pieces, as edits to the end of what a browser shows. `static/js/answer.js` applies them.

What is shown is taken as a row of marks, one for each element and each character, in the order of the document. An edit
drops some marks from the end and adds others. So it means the same however much has come before, and text that can no
longer change is left out of the next parse, also within a long paragraph, list, table or code block.

This is a preview. A link that is defined further down, and the colour of a string of many lines, may be right only when
the whole answer takes its place.
"""

import re
from collections.abc import Iterable
from itertools import groupby, pairwise, repeat

from markdown_it.token import Token

from retinue.core.data.canonical import Document
from retinue.core.markdown.syntax import FORMULA, OPEN_FORMULA
from retinue.turns.markdown import Node, tokens_of, tree_of

Mark = tuple[int, str | Document]  # Its depth, and a character or an element without its children.

CLEAR: Document = {"anew": True, "add": []}

_WINDOW = 200  # A source that is longer is shortened.
_TAIL = 60  # This much of its end stays as it is.
_MIN_OVERLAP = 8
# Each character that arrives pays for so many to be parsed. Text that can't be shortened is then shown less often.
_CREDIT = 100
_WORDS = re.compile(r"(?:[^\W_]|[ ,.?'\u2019])+")
# A line of nothing but these may become anything: "-" underlines a heading until it begins an item.
_UNDECIDED = re.compile(r"[-=*_+#>|:`~\s]*(?:\d{1,9}[.)]? ?)?")
_BLOCK_MARKS = re.compile(r"(?:[\s>]|(?:[-+*]|\d{1,9}[.)]|#{1,6})\s)*")
_NEEDS_NO_LINE = ("inline", "thead_open", "tbody_open", "tr_open", "th_open", "td_open")


class GrowingText:
    def __init__(self) -> None:
        self._whole: list[str] = []
        self._held = ""  # What has come, and is not shown yet.
        self._source = ""  # Markdown that ends as the text does.
        self._marks: list[Mark] = []  # Those of the source.
        self._false_marks = 0  # So many at its start only stand in for what was left out.
        self._credit = 10 * _WINDOW
        self._is_shown = False
        self._ends_in_coloured_code = False

    def add(self, piece: str) -> Document | None:
        """Return the edit, if anything changes. With `anew` it begins from nothing."""
        self._credit += _CREDIT * len(piece)
        self._held += piece
        ready = self._ready()
        if not ready or (not self._continues_words(ready) and self._credit < len(self._source) + len(ready)):
            return None
        self._held = self._held[len(ready) :]
        self._whole.append(ready)
        if self._continues_words(ready):
            depth = self._marks[-1][0]
            self._source += ready
            self._marks += zip(repeat(depth), ready)
            return {"drop": 0, "add": [[depth, ready]]}
        return self._parse_with(ready)

    def _ready(self) -> str:
        """Return the held text but for an end whose meaning the next piece may change."""
        text = self._held.rstrip()
        before, newline, line = text.rpartition("\n")
        is_open = "\n" not in self._held[len(text) :]
        if (newline or not self._source) and is_open and _UNDECIDED.fullmatch(line):
            return before.rstrip()
        return text

    def _continues_words(self, text: str) -> bool:
        """Whether plain words follow plain words, which takes no parse."""
        last = self._source[-1:]
        if self._ends_in_coloured_code or "://" in self._source[-_WINDOW:].rpartition(" ")[2]:
            return False
        return bool(self._marks and self._marks[-1][1] == last and _WORDS.fullmatch(last + text))

    def _parse_with(self, text: str) -> Document | None:
        self._source += _unix(text)
        tokens, marks = self._parse(self._source)
        same = _shared_length(self._marks, marks)
        edit: Document = {"drop": len(self._marks) - same}
        if not self._is_shown or same < self._false_marks:
            if self._false_marks:  # The change reaches into what was left out.
                self._source = _unix("".join(self._whole))
                tokens, marks = self._parse(self._source)
            same = self._false_marks = 0
            edit = {"anew": True}
        self._is_shown = True
        self._marks = marks
        last = next((token for token in reversed(tokens) if not token.nesting), None)
        self._ends_in_coloured_code = bool(last and last.info)
        if len(self._source) > _WINDOW and not (last and _needs_its_beginning(last)):
            self._shorten(tokens)
        return edit | {"add": _joined(marks[same:])} if marks[same:] or any(edit.values()) else None

    def _shorten(self, tokens: list[Token]) -> None:
        shorter = _outline(self._source, tokens)
        if len(shorter) > len(self._source) * 0.75:
            return
        _, marks = self._parse(shorter)
        overlap = _shared_length(reversed(self._marks), reversed(marks))
        overlap = min(overlap, len(self._marks) - self._false_marks)
        if marks and overlap >= min(_MIN_OVERLAP, len(marks)):
            self._source = shorter
            self._marks = marks
            self._false_marks = len(marks) - overlap

    def _parse(self, source: str) -> tuple[list[Token], list[Mark]]:
        self._credit -= len(source)
        tokens = tokens_of(source)
        # One blank line would give every item of a list a paragraph, however long ago it was sent.
        for before, token in pairwise(tokens):
            if token.type == "paragraph_open":
                token.hidden = before.type == "list_item_open"
        marks: list[Mark] = []
        _flatten(tree_of(tokens), 0, marks)
        return tokens, marks


def _needs_its_beginning(block: Token) -> bool:
    """Whether the block is a formula or may yet end in one, which is drawn only as a whole."""
    is_formula = block.type == FORMULA or (block.type == "code_block" and bool(block.markup))
    lengths = (child.meta["length"] for child in block.children or () if child.type == OPEN_FORMULA)
    return is_formula or max(lengths, default=0) >= _TAIL


def _unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _flatten(nodes: list[Node], depth: int, marks: list[Mark]) -> None:
    for node in nodes:
        if isinstance(node, str):
            marks += zip(repeat(depth), node)
        else:
            marks.append((depth, {name: value for name, value in node.items() if name != "children"}))
            _flatten(node["children"], depth + 1, marks)


def _shared_length(first: Iterable[Mark], second: Iterable[Mark]) -> int:
    length = 0
    for one, other in zip(first, second, strict=False):
        if one != other:
            break
        length += 1
    return length


def _joined(marks: list[Mark]) -> list[list[object]]:
    """Return the marks with each run of characters as one text."""
    joined: list[list[object]] = []
    for (depth, is_text), run in groupby(marks, lambda mark: (mark[0], isinstance(mark[1], str))):
        values = [value for _, value in run]
        joined += [[depth, "".join(map(str, values))]] if is_text else [[depth, value] for value in values]
    return joined


def _outline(source: str, tokens: list[Token]) -> str:
    """Return the lines that open the blocks which the source ends in, and its last lines."""
    lines = source.split("\n")
    ends_in: list[tuple[str, int]] = []  # The kind and the first line of each of those blocks, from the outside in.
    for token in tokens:
        if token.map and token.type not in _NEEDS_NO_LINE:
            ends_in[token.level :] = [(token.type, token.map[0])]
    if not ends_in:
        return source
    first = ends_in[0][1]
    kept = set()
    for kind, start in ends_in:
        kept.add(start)
        if kind == "table_open":
            kept.add(start + 1)
        if start > first and not lines[start - 1].strip("> \t"):
            kept.add(start - 1)
    length = 0
    for number in range(len(lines) - 1, first, -1):
        kept.add(number)
        length += len(lines[number]) + 1
        if length > _TAIL:
            break
    is_code = ends_in[-1][0] in ("fence", "code_block")
    return "\n".join(_shortened(lines[number], is_code) for number in sorted(kept))


def _shortened(line: str, is_code: bool) -> str:
    """Return a long line without its middle, unless that would cut a table's row, an emphasis or a link in two."""
    tail = line[-_TAIL:]
    is_balanced = all(tail.count(mark) % 2 == 0 for mark in ("`", "*", "**", "~~")) and all(
        tail.count(opening) == tail.count(closing) for opening, closing in ("[]", "()")
    )
    may_be_row = "|" in line[: 5 * _WINDOW] and len(line) < 5 * _WINDOW
    if len(line) < 1.5 * _TAIL or not (is_code or (is_balanced and not may_be_row)):
        return line
    marks = _BLOCK_MARKS.match(line)
    return f"{marks[0] if marks else ''}x{tail}"
