"""Reading and changing one file."""

import io
import os
import threading
from pathlib import Path
from typing import Annotated

from pydantic import Field

from retinue.catalog.programs.atomic import write_atomically
from retinue.catalog.programs.builtin.confinement import confined
from retinue.catalog.programs.context import CallContext
from retinue.core.problems import Code, refusal
from retinue.core.wording import counted

MAX_BYTES = 10 * 1024 * 1024
_PAGE_CHARACTERS = 40_000
# A model may ask for several edits of one file at once.
_changing = threading.Lock()


def read_file(
    context: CallContext,
    path: str,
    start_line: Annotated[int, Field(ge=1)] = 1,
    max_lines: Annotated[int, Field(ge=1)] = 2_000,
) -> str:
    """Read a text file in the working folder.

    Args:
        path: Relative to the working folder.
        start_line: The first line to return, from 1.
        max_lines: How many lines to return at most.
    """
    lines = lines_of(text_of(confined(context, path), path))
    if start_line > max(len(lines), 1):
        raise refusal(Code.INVALID, f'"{path}" has only {counted(len(lines), "line")}.')
    shown: list[str] = []
    room = _PAGE_CHARACTERS
    for line in lines[start_line - 1 : start_line - 1 + max_lines]:
        room -= len(line)
        if shown and room < 0:
            break
        shown.append(line)
    end = start_line + len(shown) - 1
    more = (
        f"[Lines {start_line} to {end} of {len(lines)}. Go on with start_line={end + 1}.]" if end < len(lines) else ""
    )
    return "".join(shown) + more if lines else "[The file is empty.]"


def write_file(context: CallContext, path: str, content: str) -> str:
    """Create or replace a text file in the working folder. Missing folders are created.

    Args:
        path: Relative to the working folder.
        content: The whole text of the file.
    """
    with _changing:
        _write(confined(context, path), path, content)
    return f"Wrote {counted(len(content), 'character')} to {path}."


def edit_file(
    context: CallContext,
    path: str,
    old_text: Annotated[str, Field(min_length=1)],
    new_text: str,
    replace_all: bool = False,
) -> str:
    """Replace a piece of text in a file in the working folder.

    Args:
        path: Relative to the working folder.
        old_text: The exact text to replace. It must occur once, unless replace_all is set.
        new_text: What to put in its place.
        replace_all: Replace every occurrence.
    """
    file = confined(context, path)
    with _changing:
        text = text_of(file, path)
        if "\r\n" in text and text.count("\n") == text.count("\r\n"):
            old_text, new_text = (part.replace("\r\n", "\n").replace("\n", "\r\n") for part in (old_text, new_text))
        count = text.count(old_text)
        if count == 0:
            raise refusal(Code.NOT_FOUND, f'old_text does not occur in "{path}". Read the file, and copy it exactly.')
        if count > 1 and not replace_all:
            raise refusal(Code.INVALID, f"old_text occurs {count} times. Give more of the text, or set replace_all.")
        _check_size(len(text) + count * (len(new_text) - len(old_text)), path)
        _write(file, path, text.replace(old_text, new_text))
    return f"Replaced {counted(count, 'occurrence')} in {path}."


def lines_of(text: str) -> list[str]:
    """Split the text into lines with their ends.

    `splitlines` would also split at form feeds, and so number lines unlike other tools.
    """
    return io.StringIO(text.removeprefix("\ufeff"), newline="").readlines()


def text_of(file: Path, shown: str) -> str:
    try:
        if not file.is_file():
            raise refusal(Code.NOT_FOUND, f'"{shown}" {"is not a file" if file.exists() else "does not exist"}.')
        _check_size(file.stat().st_size, shown)
        text = file.read_bytes().decode()
    except UnicodeDecodeError:
        text = "\0"
    except OSError as error:
        raise refusal(Code.UNAVAILABLE, f'"{shown}" can\'t be read: {error.strerror}.') from None
    if "\0" in text:
        raise refusal(Code.INVALID, f'"{shown}" is not UTF-8 text.')
    return text


def _check_size(size: int, shown: str) -> None:
    if size > MAX_BYTES:
        raise refusal(Code.LIMIT_EXCEEDED, f'"{shown}" is over the limit of {MAX_BYTES // 2**20} MiB.')


def _write(file: Path, shown: str, text: str) -> None:
    content = text.encode()
    _check_size(len(content), shown)
    try:
        if file.exists() and not file.is_file():
            raise refusal(Code.INVALID, f'"{shown}" is not a file.')
        if file.exists() and not os.access(file, os.W_OK):
            raise refusal(Code.FORBIDDEN, f'"{shown}" is read-only.')
        write_atomically(file, content)
    except OSError as error:
        raise refusal(Code.UNAVAILABLE, f'"{shown}" can\'t be written: {error.strerror}.') from None
