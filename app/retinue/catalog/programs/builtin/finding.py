"""Listing and searching the working folder."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import re2
from pydantic import Field

from retinue.catalog.programs.builtin.confinement import confined, is_reachable, working_folder
from retinue.catalog.programs.builtin.files import lines_of, text_of
from retinue.catalog.programs.context import CallContext
from retinue.core.data.validation import storable
from retinue.core.problems import Code, Refused, refusal

MAX_RESULTS = 500
SEARCH_SECONDS = 30
_GLOB_PARTS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

Pattern = Annotated[str, Field(min_length=1, max_length=1_000)]


def list_files(context: CallContext, path: str = ".") -> str:
    """List what a folder holds. The names of folders end in a slash.

    Args:
        path: Relative to the working folder.
    """
    folder = confined(context, path)
    if not folder.is_dir():
        raise refusal(Code.NOT_FOUND, f'"{path}" is not a folder.')
    with os.scandir(folder) as entries:
        names = sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)
    return _listing(names, "The folder is empty.")


def glob_files(context: CallContext, pattern: Pattern) -> str:
    """Find files in the working folder by their paths.

    Args:
        pattern: Such as *.md or src/**/*.{js,ts}. A * stays within a folder, and ** crosses folders.
    """
    cwd = working_folder(context)
    confined(context, pattern)
    glob = _glob(pattern.removeprefix(f"{cwd}/"))
    return _listing((name for name, _ in _files(context, cwd) if glob.fullmatch(name)), "No file matches.")


def grep_files(
    context: CallContext, pattern: Pattern, path: str = ".", glob: Pattern = "*", ignore_case: bool = False
) -> str:
    """Search the text files in the working folder. Each match is given as path:line:text.

    Args:
        pattern: A regular expression in RE2's syntax.
        path: The file or folder to search, relative to the working folder.
        glob: Search only the files whose names match, such as *.py.
        ignore_case: Take upper and lower case as the same.
    """
    start = confined(context, path)
    if not start.exists():
        raise refusal(Code.NOT_FOUND, f'"{path}" does not exist.')
    expression = _compile(pattern, ignore_case)
    wanted = _glob(glob if "/" in glob else f"**/{glob}")

    def matches() -> Iterator[str]:
        for name, file in _files(context, start):
            try:
                lines = lines_of(text_of(file, name)) if wanted.fullmatch(name) else []
            except Refused:
                if file == start:
                    raise
                continue
            for number, line in enumerate(lines, 1):
                if expression.search(line := line.rstrip("\r\n")):
                    yield f"{name}:{number}:{line[:300]}"

    return _listing(matches(), "Nothing matches.")


def _compile(pattern: str, ignore_case: bool = False) -> Any:
    options = re2.Options()
    options.case_sensitive = not ignore_case
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise refusal(Code.INVALID, f"The pattern is not valid: {cause}.") from None


def _glob(pattern: str) -> Any:
    return _compile(_translate(pattern.removeprefix("./")))


def _translate(glob: str) -> str:
    def part(found: re.Match[str]) -> str:
        text = found[0]
        if len(text) > 1 and text[0] == "{":
            return f"(?:{'|'.join(map(_translate, text[1:-1].split(',')))})"
        if len(text) > 1 and text[0] == "[":
            return text.replace("\\", "\\\\").replace("[!", "[^", 1)
        return _GLOB_PARTS.get(text) or str(re2.escape(text))

    return re.sub(r"(?s)\*\*/?|\{[^{}]*\}|\[[^\]]+\]|.", part, glob)


def _files(context: CallContext, start: Path) -> Iterator[tuple[str, Path]]:
    """Yield each file's path within the working folder, and where it really is.

    This skips .git, and links to folders.
    """
    cwd = working_folder(context)
    deadline = time.monotonic() + SEARCH_SECONDS
    if start.is_file():
        yield storable(start.relative_to(cwd).as_posix()), start
    for folder, folders, names in os.walk(start):
        folders[:] = sorted(name for name in folders if name != ".git" and is_reachable(context, Path(folder, name)))
        for name in sorted(names):
            if time.monotonic() > deadline:
                raise refusal(Code.LIMIT_EXCEEDED, f"The search is over the limit of {SEARCH_SECONDS} seconds.")
            file = Path(folder, name)
            if is_reachable(context, real := Path(os.path.realpath(file)) if file.is_symlink() else file):
                yield storable(file.relative_to(cwd).as_posix()), real


def _listing(lines: Iterable[str], if_empty: str) -> str:
    shown = list(islice(lines, MAX_RESULTS + 1))
    if len(shown) > MAX_RESULTS:
        shown[-1] = f"[There are more. The limit is {MAX_RESULTS}.]"
    return "\n".join(shown) or if_empty
