"""The text of a Markdown, text, HTML or PDF file, in the parts that can be cited: sections or pages.

Readers run only in the process of `child.py`. One is started for each file, so a reader imports its library itself.
"""

import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath

from retinue.core.problems import Code, Refused, refusal

MAX_BYTES = 32 * 1024 * 1024
MAX_CHARACTERS = 2_000_000
MAX_PAGES = 2_000

_FRONT_MATTER = re.compile(r"---[ \t]*\n(?=\S).*?\n---[ \t]*\n", re.DOTALL)
_HEADINGS = re.compile(r"h[1-6]")
_UNSEEN = re.compile(r"script|style|template|noscript|svg|title|nav")
_BLOCKS = re.compile(
    r"address|article|aside|blockquote|details|div|dl|figure|footer|header|main|ol|p|pre|section|table|ul"
)
_LINES = re.compile(r"br|caption|dd|dt|figcaption|hr|li|summary|tr")


@dataclass(frozen=True, slots=True)
class Part:
    text: str
    heading: str = ""
    page: int | None = None


Reader = Callable[[bytes], Iterator[Part]]


def reader_for(name: str, content: bytes) -> Reader:
    """Choose by the name's ending. A file of another kind, or one that is too large, is refused."""
    read = READERS.get(PurePosixPath(name).suffix.lower())
    if read is None:
        raise _unreadable(f"The name must end in one of {', '.join(READERS)}.")
    if len(content) > MAX_BYTES:
        raise too_large(f"{MAX_BYTES // 2**20} MiB")
    return read


def parts_of(name: str, content: bytes) -> list[Part]:
    read = reader_for(name, content)
    parts = []
    length = 0
    for part in read(content):
        parts.append(part)
        if (length := length + len(part.text) + len(part.heading)) > MAX_CHARACTERS:
            raise too_large(f"{MAX_CHARACTERS:,} characters of text")
    if not any((part.text + part.heading).strip() for part in parts):
        scanned = " Its pages are probably pictures: run it through OCR first." if read is _pdf else ""
        raise _unreadable(f"There is no text in it.{scanned}")
    return parts


def _unreadable(cause: str) -> Refused:
    return refusal(Code.INVALID, cause, "file")


def too_large(limit: str) -> Refused:
    return refusal(Code.LIMIT_EXCEEDED, f"The limit is {limit}. Split it into several files.", "file")


def _decoded(content: bytes, limit: int = MAX_CHARACTERS) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _unreadable(f"Line {line:,} is not UTF-8. Save the file as UTF-8.") from None
    if "\0" in text:
        raise _unreadable("It has NUL bytes, as UTF-16 and binary files do. Save it as UTF-8.")
    if len(text) > limit:
        raise too_large(f"{limit:,} characters")
    return re.sub(r"\r\n?", "\n", text)


def _text(content: bytes) -> Iterator[Part]:
    yield Part(_decoded(content))


def _markdown(content: bytes) -> Iterator[Part]:
    from markdown_it import MarkdownIt

    text = _decoded(content).lstrip("\n")
    if front := _FRONT_MATTER.match(text):  # Its closing line would make a heading of it.
        yield Part(front[0].strip().strip("-"))
        text = text[front.end() :]
    lines = text.split("\n")
    tokens = MarkdownIt("commonmark").parse(text)
    heading = ""
    start = 0
    for opening, inline in pairwise(tokens):
        if opening.type == "heading_open" and opening.level == 0 and opening.map:
            yield Part("\n".join(lines[start : opening.map[0]]), heading)
            heading = "".join(
                " " if child.type == "softbreak" else child.content
                for child in inline.children or ()
                if child.type != "html_inline"
            )
            start = opening.map[1]
    yield Part("\n".join(lines[start:]), heading)


def _html(content: bytes) -> Iterator[Part]:
    from bs4 import BeautifulSoup, ParserRejectedMarkup
    from bs4.element import NavigableString, Tag

    try:
        # The opening tag keeps Beautiful Soup from warning about a text that looks like an address, or like XML.
        soup = BeautifulSoup(f"<html>{_decoded(content, 4 * MAX_CHARACTERS)}", "html.parser")
    except ParserRejectedMarkup:
        raise _unreadable("This is not HTML that can be read.") from None
    heading = ""
    pieces: list[str] = []
    pending: list[tuple[object, bool]] = [(soup, False)]  # Not recursion: pages nest without bound.
    while pending:
        node, verbatim = pending.pop()
        if type(node) is str:
            pieces.append(node)
        elif type(node) is NavigableString:  # Comments and doctypes are subclasses.
            spaced = re.sub(r"\s+", " ", node)
            if (
                piece := str(node)
                if verbatim
                else spaced.lstrip()
                if not pieces or pieces[-1][-1].isspace()
                else spaced
            ):
                pieces.append(piece)
        elif not isinstance(node, Tag) or _UNSEEN.fullmatch(node.name) or node.has_attr("hidden"):
            continue
        elif _HEADINGS.fullmatch(node.name):
            yield Part("".join(pieces), heading)
            heading = node.get_text()
            pieces = []
        else:
            before, after = _separators(node.name, pieces)
            pieces += filter(None, [before])
            pending += [(after, False)] if after else []
            pending += ((child, verbatim or node.name == "pre") for child in reversed(node.contents))
    yield Part("".join(pieces), heading)


def _separators(tag: str, pieces: list[str]) -> tuple[str, str]:
    """What comes before and after an element's text."""
    within_line = bool(pieces) and not pieces[-1].endswith("\n")
    if _BLOCKS.fullmatch(tag):
        return "\n\n", "\n\n"
    if within_line and _LINES.fullmatch(tag):
        return "\n", ""
    if within_line and tag in ("td", "th"):
        return "| " if pieces[-1].endswith(" ") else " | ", ""
    return "", ""


def _pdf(content: bytes) -> Iterator[Part]:
    import pypdf

    try:
        pages = pypdf.PdfReader(io.BytesIO(content)).pages
        if len(pages) > MAX_PAGES:
            raise too_large(f"{MAX_PAGES:,} pages")
        for number, page in enumerate(pages, 1):
            yield Part(page.extract_text(), page=number)
    except (Refused, MemoryError):
        raise
    except pypdf.errors.FileNotDecryptedError:
        raise _unreadable("It is encrypted. Save a copy without the password.") from None
    except Exception as error:  # On a damaged file pypdf raises built-in errors of many kinds, besides its own.
        raise _unreadable(f"It is damaged, or not a PDF: {error}") from None


READERS: dict[str, Reader] = {
    ".md": _markdown,
    ".markdown": _markdown,
    ".txt": _text,
    ".html": _html,
    ".htm": _html,
    ".pdf": _pdf,
}
