"""The ways in which a person may come to read a text, once a screen has drawn it.

An answer is drawn by the widget, by Slack, or by whatever calls the API, so no single parser says how it will look.
"""

import html
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

_MARKUP = re.compile(
    r"""
    (?P<entity>&\#?\w{1,32};)
    | \\(?=[!-/:-@\[-`{-~])                  # The backslash of an escape.
    | [*~`]+
    | (?<![^\W_])_+ | _+(?![^\W_])           # Within a word, an underscore is text.
    | \[(?=[^\[\]\n]{0,500}\]\()             # What a link has before its text,
    | \]\([^()\n]{0,2000}\)                  # and after it.
    | <!--[^<>]{0,2000}--> | </?(?:a|b|code|del|em|font|i|ins|mark|s|small|span|strong|sub|sup|u|wbr)\b[^<>]{0,500}>
    """,
    re.VERBOSE | re.IGNORECASE,
)
_UNUSUAL = re.compile(r"[^\t\n\r -~]")
_THIN_SPACES = re.compile("[\u2005\u2006\u2008\u2009\u200a\u202f\u205f]")  # A reader may see a gap there, or none.
_OVERRIDDEN = re.compile("\u202e[^\u202c\n]*")  # From a right-to-left override to its end.
_UNSEEN = ("Cc", "Cf", "Me", "Mn")  # Controls, formatting, and marks that lie over a letter.
_FILLERS = "\u115f\u1160"  # Hangul's, which are letters that draw nothing.
_DASHES = "\u2212\u2043\u02d7\u2500\u2501\u30fc"  # Those that Unicode doesn't class as dashes.
# Cyrillic and Greek letters that are drawn like Latin ones.
_TWINS = str.maketrans("АВЕКМНОРСТХУІЈЅаеорсхуіјѕΑΒΕΖΗΙΚΜΝΟΡΤΥΧον", "ABEKMHOPCTXYIJSaeopcxyijsABEZHIKMNOPTYXov")  # noqa: RUF001


@dataclass(frozen=True)
class Reading:
    """A text, and where in the written text each of its characters begins and ends."""

    text: str
    starts: Sequence[int]
    ends: Sequence[int]

    def source_of(self, start: int, end: int) -> tuple[int, int]:
        return min(self.starts[start:end]), max(self.ends[start:end])


def readings(text: str) -> list[Reading]:
    """Return the text as it is written, as its characters look, and as it looks without markup or thin spaces."""
    written = Reading(text, range(len(text)), range(1, len(text) + 1))
    bare = _replaced(written, _MARKUP, lambda found: html.unescape(found["entity"] or ""))
    closed_up = [_replaced(reading, _THIN_SPACES, lambda _: "") for reading in (written, bare)]
    distinct = {reading.text: reading for reading in (written, bare, *closed_up)}
    found = (written, *map(_as_it_looks, distinct.values()))
    return list({reading.text: reading for reading in found}.values())


def drawn(markdown: str) -> str:
    """Return the text that the chat and the widget show for this Markdown."""
    from retinue.core.markdown.maths import formula, text_of  # Few commands need these.
    from retinue.core.markdown.syntax import FORMULA, parser

    pieces = []
    for block in parser().parse(markdown):
        for token in block.children or [block]:
            text = text_of(formula(token.content, token.markup)) if token.type == FORMULA else token.content
            pieces.append("\n" if token.type.endswith("break") else text.replace("\u2212", "-"))
        pieces.append("\n")
    return "".join(pieces)


def _as_it_looks(reading: Reading) -> Reading:
    if "\u202e" in reading.text:
        order = list(range(len(reading.text)))
        for found in _OVERRIDDEN.finditer(reading.text):
            order[found.start() : found.end()] = reversed(range(*found.span()))
        text = "".join(reading.text[index] for index in order)
        reading = Reading(text, [reading.starts[index] for index in order], [reading.ends[index] for index in order])
    return _replaced(reading, _UNUSUAL, lambda found: "".join(map(_plain, unicodedata.normalize("NFKD", found[0]))))


def _plain(character: str) -> str:
    category = unicodedata.category(character)
    if category in _UNSEEN or character in _FILLERS:
        return ""
    if category == "Pd" or character in _DASHES:
        return "-"
    return str(unicodedata.digit(character)) if category == "Nd" else character.translate(_TWINS)


def _replaced(reading: Reading, pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str]) -> Reading:
    pieces: list[str] = []
    starts: list[int] = []
    ends: list[int] = []
    done = 0
    for found in pattern.finditer(reading.text):
        new = replacement(found)
        kept = slice(done, found.start())
        pieces += [reading.text[kept], new]
        starts += [*reading.starts[kept], *[reading.starts[found.start()]] * len(new)]
        ends += [*reading.ends[kept], *[reading.ends[found.end() - 1]] * len(new)]
        done = found.end()
    if not pieces:
        return reading
    text = "".join(pieces) + reading.text[done:]
    return Reading(text, [*starts, *reading.starts[done:]], [*ends, *reading.ends[done:]])
