"""The text of a file, in the parts that can be cited: sections or pages.

Libraries turn every format but PDF into Markdown, which is then cut at its headings. A PDF is read page by page.
Readers run only in the process of `child.py`. One is started for each file, so a reader imports its library itself.
"""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PurePosixPath

from retinue.core.problems import Code, Refused, refusal

MAX_BYTES = 32 * 1024 * 1024
MAX_CHARACTERS = 2_000_000
MAX_PAGES = 2_000
NO_TEXT = "There is no text in it."

_FRONT_MATTER = re.compile(r"---[ \t]*\n(?=\S).*?\n---[ \t]*\n", re.DOTALL)
_ENCRYPTED = "It is encrypted. Save a copy without the password."


@dataclass(frozen=True, slots=True)
class Part:
    text: str
    heading: str = ""
    page: int | None = None
    level: int = 0  # Of its heading, from 1 to 6.


Reader = Callable[[bytes], Iterator[Part]]


def ending_of(name: str) -> str:
    return PurePosixPath(name).suffix.lower()


def reader_for(name: str, content: bytes) -> Reader:
    """Choose by the name's ending. A file of another kind, or one that is too large, is refused."""
    read = READERS.get(ending_of(name))
    if read is None:
        raise _unreadable(f"The name must end in one of {', '.join(READERS)}.")
    if len(content) > MAX_BYTES:
        raise too_large(f"{MAX_BYTES // 2**20} MiB")
    return read


def parts_of(name: str, content: bytes, may_be_scanned: bool = False) -> list[Part]:
    """Read a file. One that has no text is refused, unless it is a PDF that `may_be_scanned`."""
    read = reader_for(name, content)
    parts = []
    length = 0
    for part in read(content):
        parts.append(part)
        if (length := length + len(part.text) + len(part.heading)) > MAX_CHARACTERS:
            raise too_large(f"{MAX_CHARACTERS:,} characters of text")
    if not any((part.text + part.heading).strip() for part in parts) and not (may_be_scanned and read is _pdf):
        scanned = " Its pages are probably pictures: run it through OCR first." if read is _pdf else ""
        raise _unreadable(NO_TEXT + scanned)
    return parts


def as_one_text(parts: Iterable[Part]) -> str:
    """Join a file's parts, with its headings and page numbers. A page without text says so."""
    pieces = []
    for part in parts:
        if part.page:
            pieces.append(f"[Page {part.page}]" if part.text.strip() else f"[Page {part.page} has no text.]")
        if part.heading:
            pieces.append(f"{'#' * part.level} {part.heading}")
        pieces.append(part.text.strip("\n"))
    return "\n\n".join(filter(None, pieces))


def _unreadable(cause: str) -> Refused:
    return refusal(Code.INVALID, cause, "file")


def too_large(limit: str) -> Refused:
    return refusal(Code.LIMIT_EXCEEDED, f"The limit is {limit}. Split it into several files.", "file")


def _decoded(content: bytes, limit: int = MAX_CHARACTERS) -> str:
    import chardet

    encoding = chardet.detect(content, max_bytes=MAX_BYTES, prefer_superset=True)["encoding"]
    if encoding is None:
        raise _unreadable("It is not text.")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise _unreadable(f"Line {line:,} is not {encoding}, as the rest is. Save the file as UTF-8.") from None
    if len(text) > limit:
        raise too_large(f"{limit:,} characters")
    return re.sub(r"\r\n?", "\n", text)


def _text(content: bytes) -> Iterator[Part]:
    yield Part(_decoded(content))


def _markdown(content: bytes) -> Iterator[Part]:
    text = _decoded(content).lstrip("\n")
    if front := _FRONT_MATTER.match(text):  # Its closing line would make a heading of it.
        yield Part(front[0].strip().strip("-"))
        text = text[front.end() :]
    yield from _sections(text)


def _sections(markdown: str) -> Iterator[Part]:
    from markdown_it import MarkdownIt

    if len(markdown) > MAX_CHARACTERS:
        raise too_large(f"{MAX_CHARACTERS:,} characters of text")
    lines = markdown.split("\n")
    heading = ""
    level = 0
    start = 0
    for opening, inline in pairwise(MarkdownIt("commonmark").parse(markdown)):
        if opening.type == "heading_open" and opening.level == 0 and opening.map:
            yield Part("\n".join(lines[start : opening.map[0]]), heading, level=level)
            heading = "".join(
                " " if child.type == "softbreak" else child.content
                for child in inline.children or ()
                if child.type != "html_inline"
            )
            level = int(opening.tag.removeprefix("h"))
            start = opening.map[1]
    yield Part("\n".join(lines[start:]), heading, level=level)


def _html(content: bytes) -> Iterator[Part]:
    import html_to_markdown

    options = html_to_markdown.ConversionOptions(
        extract_metadata=False,
        compact_tables=True,
        sup_symbol="^",
        sub_symbol="~",
        inline_data_media="alt_text_only",
        # Some sites put the whole page in a form.
        preprocessing=html_to_markdown.PreprocessingOptions(remove_forms=False),
    )
    result = html_to_markdown.convert(_decoded(content, 4 * MAX_CHARACTERS), options)
    if result.warnings:  # Each says that something was left out.
        raise _unreadable(f"It can't be read whole: {result.warnings[0].message}")
    yield from _sections(result.content or "")


def _table(content: bytes) -> Iterator[Part]:
    yield from _by_anydoc(_decoded(content).encode(), is_csv=True)


def _document(content: bytes) -> Iterator[Part]:
    yield from _by_anydoc(content, is_csv=False)


def _by_anydoc(content: bytes, is_csv: bool) -> Iterator[Part]:
    """Read an Office file, an e-book or a table. Only a table's kind can't be told from its content."""
    import anydoc

    try:
        # With any other `ocr`, the library would send the file to its maker's service.
        markdown = anydoc.to_markdown_bytes(content, "csv" if is_csv else None, ocr="reject")
    except anydoc.EncryptedError:
        raise _unreadable(_ENCRYPTED) from None
    except anydoc.UnsupportedError:
        raise _unreadable("It is damaged or encrypted, or not what its name says.") from None
    except anydoc.ConvertError as error:
        raise _unreadable(f"It can't be read: {error}") from None
    yield from _sections(markdown)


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
        raise _unreadable(_ENCRYPTED) from None
    except Exception as error:  # On a damaged file pypdf raises built-in errors of many kinds, besides its own.
        raise _unreadable(f"It is damaged, or not a PDF: {error}") from None


PICTURE_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".webp")  # Not converted, but given to models that see.
_DOCUMENT_ENDINGS = (".docx", ".xlsx", ".pptx", ".doc", ".xls", ".ppt", ".odt", ".ods", ".odp", ".rtf", ".epub")
BINARY_ENDINGS = (*PICTURE_ENDINGS, ".pdf", *_DOCUMENT_ENDINGS)
READERS: dict[str, Reader] = {
    **dict.fromkeys((".md", ".markdown"), _markdown),
    ".txt": _text,
    **dict.fromkeys((".html", ".htm"), _html),
    ".pdf": _pdf,
    **dict.fromkeys((".csv", ".tsv"), _table),
    **dict.fromkeys(_DOCUMENT_ENDINGS, _document),
}
