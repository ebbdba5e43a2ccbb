"""The files of one import, with zips unpacked into memory."""

import re
from collections.abc import Iterable, Iterator

from retinue.core.data import zips
from retinue.core.data.validation import storable
from retinue.core.problems import Code, refusal
from retinue.imports.formats.reading import Skipped

MAX_FILES = 20_000
MAX_BYTES = 128 * 2**20
MAX_PATH = 1_024
_LITTER = re.compile(r"(?:^|/)(?:__MACOSX|\.DS_Store|\.git|node_modules|__pycache__|Thumbs\.db|\._[^/]*)(?:/|$)")


def collect(uploaded: Iterable[tuple[str, bytes]], skipped: list[Skipped]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    room = MAX_BYTES
    for count, (path, content) in enumerate(_unpacked(uploaded, skipped), 1):
        room -= len(content)
        _check_extent(count, room)
        if found.setdefault(path, content) != content:
            skipped.append(Skipped(path, "Another file of this import has the same path."))
    return dict(sorted(found.items()))


def decode(content: bytes) -> str:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise refusal(Code.INVALID, "This is not UTF-8 text. If it is text, save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text)


def _check_extent(count: int, room: int) -> None:
    if count > MAX_FILES or room < 0:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit for one import is {MAX_FILES:,} files and 128 MiB unpacked.")


def _label(path: str) -> str:
    """Return the path in a form that can be stored and shown. It only names a file: nothing is ever written to it."""
    if len(path) > MAX_PATH:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit for a path is {MAX_PATH:,} characters.")
    return storable(path).replace("\\", "/")


def _unpacked(uploaded: Iterable[tuple[str, bytes]], skipped: list[Skipped]) -> Iterator[tuple[str, bytes]]:
    files = [(_label(path), content) for path, content in uploaded]
    skills = tuple(path[:-8] for path, _ in files if path.lower().endswith("/skill.md"))
    for path, content in files:
        if _LITTER.search(path):
            continue
        # An office document is a zip too, and a zip inside a skill is one of the skill's files.
        is_archive = len(files) == 1 or path.lower().endswith((".zip", ".skill"))
        if is_archive and content.startswith(b"PK\x03\x04") and not path.startswith(skills):
            try:
                yield from _unzip(path, content, skipped)
            except zips.DAMAGED:
                raise refusal(Code.INVALID, f"The zip file {path} is damaged.") from None
        else:
            yield path, content


def _unzip(name: str, archive: bytes, skipped: list[Skipped]) -> Iterator[tuple[str, bytes]]:
    _check_extent(zips.most_entries(archive) // 2, 0)
    with zips.open_zip(archive) as zipped:
        for entry in zipped.infolist():
            path = _label(f"{name}/{entry.filename}")
            if zips.is_folder(entry) or _LITTER.search(path):
                continue
            if cause := zips.why_unreadable(entry):
                skipped.append(Skipped(path, f"This {cause}"))
                continue
            _check_extent(0, MAX_BYTES - entry.file_size)
            with zipped.open(entry) as file:
                yield path, file.read(entry.file_size + 1)
