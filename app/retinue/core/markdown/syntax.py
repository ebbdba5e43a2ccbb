"""The parser of answers: CommonMark with tables, and with what models write beyond it.

It adds formulas, bare URLs and `<br>`. It keeps the stars of arithmetic, and finds emphasis in scripts without spaces.
"""

import re
import threading
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

from linkify_it import LinkifyIt
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline, emphasis, strikethrough

from retinue.core.markdown.maths import MAX_FORMULA

FORMULA = "formula"  # The kind of a token whose content is LaTeX. Its markup is what opened it.
OPEN_FORMULA = "open_formula"  # The kind of an empty token, at an opening that more text may yet close.

_CLOSINGS = {"$$": "$$", "\\[": "\\]", "\\(": "\\)", "$": "$"}
_OPENING = re.compile(r"\$\$|\\[\[(]|(?<![A-Za-z0-9])\$(?=\S)")
_MAX_BETWEEN_DOLLARS = 300
_AFTER_A_PRICE_OR_VARIABLE = re.compile(r"(?!th\b)[A-Za-z0-9{]")
_PRICE_AND_WORDS = re.compile(r"\d[^\\^_=]*?(?:[^\w\\^=][A-Za-z]{2}|[^\x00-\u2e7f])[^\\^_=]*")
_ESCAPED_BRACKETS = re.compile(r"\d[\d, ]*|[A-Za-z][A-Za-z ]{3,}")
_LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)
_SPECIAL_NAME = re.compile(r"__[a-z]{2,20}__")
_OPERAND_END = re.compile(r"[A-Za-z0-9)\]]")
# Chinese and Japanese put no space after an address, so their punctuation ends it.
_ADDRESS = re.compile(r"[^\s\u3000-\u303f\uff00-\uff65]{0,2000}")

InlineRule = Callable[[StateInline, bool], bool]


@cache
def parser() -> MarkdownIt:
    # No HTML, and no images: loading one would tell another host what the model chose to put in its address.
    made = MarkdownIt("js-default", {"maxNesting": 20, "linkify": True}).disable("image")
    made.linkify = _Addresses()
    made.core.ruler.disable("linkify")  # It guesses at addresses without a scheme, and takes "setup.py" for one.
    made.block.ruler.before("table", FORMULA, _formula_on_its_lines, {"alt": ["paragraph"]})
    made.inline.ruler.before("escape", FORMULA, _formula_in_text)
    made.inline.ruler.before("autolink", "line_break", _line_break)
    made.inline.ruler.before("emphasis", "special_name", _special_name)
    made.inline.ruler.at("emphasis", _by_its_neighbours(emphasis.tokenize))
    made.inline.ruler.at("strikethrough", _by_its_neighbours(strikethrough.tokenize))
    return made


class _Addresses(LinkifyIt):  # type: ignore[misc]
    _lock = threading.Lock()  # The library keeps its latest match in the object.

    def match_at_start(self, text: str) -> Any:
        address = _ADDRESS.match(text)
        with self._lock:
            found = super().match_at_start(address[0] if address else "")
            # The library keeps a sentence's full stop if a bracket follows it.
            return found and super().match_at_start(found.raw.rstrip(".,"))


def _formula_on_its_lines(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Read a formula of several lines, of which one that begins with `-` or `=` is no list and no heading."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]].rstrip()

    start = state.bMarks[first] + state.tShift[first]
    opening = state.src[start : start + 2]
    if opening not in ("$$", "\\[") or state.is_code_block(first):
        return False
    closing = _CLOSINGS[opening]
    text = line(first)[2:]
    last = first
    while closing not in text and last + 1 < end:
        last += 1
        more = line(last)
        if not more or len(text) > MAX_FORMULA or (more.startswith(opening) and more != closing):
            return False
        text += f"\n{more}"
    latex, is_closed, rest = text.partition(closing)
    if last == first or rest:
        return False
    if not silent:
        token = state.push(FORMULA if is_closed else "code_block", "", 0)
        token.content = latex.strip() if is_closed else f"{opening}{text}"
        token.markup = opening
        token.map = [first, last + 1]
        state.line = last + 1
    return True


def _formula_in_text(state: StateInline, silent: bool) -> bool:
    found = _OPENING.match(state.src, state.pos, state.posMax)
    if not found:
        return False
    opening = found[0]
    limit = found.end() + (_MAX_BETWEEN_DOLLARS if opening == "$" else MAX_FORMULA)
    end = state.src.find(_CLOSINGS[opening], found.end(), min(limit, state.posMax))
    if end < 0:
        rest = state.src[found.end() : state.posMax] if limit > state.posMax else None
        if rest is not None and not silent and not (opening == "$" and _PRICE_AND_WORDS.fullmatch(rest)):
            state.push(OPEN_FORMULA, "", 0).meta["length"] = len(opening) + len(rest)
        return False
    latex = state.src[found.end() : end]
    after = end + len(opening)
    if not _is_formula(opening, latex, state.src[after : after + 3]):
        return False
    if not silent:
        token = state.push(FORMULA, "", 0)
        token.content = latex.strip()
        token.markup = opening
    state.pos = after
    return True


def _is_formula(opening: str, latex: str, following: str) -> bool:
    """Tell a formula from two prices, two variables of a shell, or brackets that were only escaped."""
    if not latex.strip() or "`" in latex:
        return False
    if opening == "$":
        is_closed = not (latex[-1].isspace() or latex[-1] in "\\*" or _AFTER_A_PRICE_OR_VARIABLE.match(following))
        return is_closed and "\n" not in latex and not _PRICE_AND_WORDS.fullmatch(latex)
    return not (opening == "\\[" and _ESCAPED_BRACKETS.fullmatch(latex))


def _line_break(state: StateInline, silent: bool) -> bool:
    """Read `<br>`, which is the only way to break a line in a table's cell."""
    found = _LINE_BREAK.match(state.src, state.pos, state.posMax)
    if found:
        if not silent:
            state.push("hardbreak", "br", 0)
        state.pos = found.end()
    return bool(found)


def _special_name(state: StateInline, silent: bool) -> bool:
    """Read a name such as `__init__` as it is written."""
    found = _SPECIAL_NAME.match(state.src, state.pos, state.posMax)
    if found:
        if not silent:
            state.pending += found[0]
        state.pos = found.end()
    return bool(found)


def _by_its_neighbours(rule: InlineRule) -> InlineRule:
    """Return the rule, with another judgement of where a run of `*` or `~` may open and close."""

    def judged(state: StateInline, silent: bool) -> bool:
        start = state.pos
        known = len(state.delimiters)
        if not rule(state, silent):
            return False
        marks = state.src[start : state.pos]
        before = state.src[start - 1] if start else " "
        after = state.src[state.pos] if state.pos < state.posMax else " "
        for delimiter in state.delimiters[known:] if marks[0] != "_" else ():
            if not (before + after).isascii():
                # CommonMark wants a space beside punctuation, which many scripts don't write.
                delimiter.open |= not after.isspace() and _is_of_a_word(before)
                delimiter.close |= not before.isspace() and _is_of_a_word(after)
            elif marks == "*" and _OPERAND_END.match(before):
                delimiter.open = False
                delimiter.close &= not after.isalnum()
            elif marks == "**" and _OPERAND_END.match(before) and (after.isdigit() or after == "("):
                delimiter.open = False
                delimiter.close &= not (before + after).isdigit()
        return True

    return judged


def _is_of_a_word(character: str) -> bool:
    """Whether it is a letter, a digit, or a mark such as a vowel sign."""
    return unicodedata.category(character)[0] in "LNM"
