"""Unpacks a zip into memory, one file at a time."""

import io
import stat
import zipfile
import zlib
from collections.abc import Iterator

from retinue.catalog.skills.rules import MAX_FILES, MAX_FOLDER_BYTES, check_extent, plain_path
from retinue.core.problems import Code, refusal

_ENTRY_MARK = b"PK\x01\x02"
_ENTRIES_PER_FILE = 10  # Leaves room for folders and for what archivers add.
_ENCRYPTED = 0x1


def unzip(archive: bytes) -> Iterator[tuple[str, bytes]]:
    # zipfile builds its whole list of entries before anything could count them.
    if archive.count(_ENTRY_MARK) > _ENTRIES_PER_FILE * MAX_FILES:
        check_extent(MAX_FILES + 1, 0)
    size = 0
    try:
        with _open(archive) as zipped:
            for entry in zipped.infolist():
                if _is_file(entry):
                    with zipped.open(entry) as file:
                        content = file.read(MAX_FOLDER_BYTES - size + 1)
                    size += len(content)
                    check_extent(0, size)
                    yield entry.orig_filename, content
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError):
        raise refusal(Code.INVALID, "This is not a zip file, or it is damaged.", "zip") from None


def _open(archive: bytes) -> zipfile.ZipFile:
    try:
        # macOS writes UTF-8 names without saying so.
        return zipfile.ZipFile(io.BytesIO(archive), metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(io.BytesIO(archive))


def _is_file(entry: zipfile.ZipInfo) -> bool:
    """False for a folder. Anything else that is not a plain file is refused."""
    if entry.orig_filename in ("/", "./"):
        return False
    path = plain_path(entry.orig_filename)
    kind = stat.S_IFMT(entry.external_attr >> 16)
    if kind not in (0, stat.S_IFREG, stat.S_IFDIR):
        raise refusal(Code.INVALID, f'"{path}" is a link or a device. A skill holds only plain files.', "zip")
    if entry.flag_bits & _ENCRYPTED:
        raise refusal(Code.INVALID, f'"{path}" is encrypted. Zip the folder without a password.', "zip")
    # zipfile unpacks the other methods without a bound.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise refusal(Code.INVALID, f'"{path}" has an unusual compression. Zip the folder with Deflate.', "zip")
    return kind != stat.S_IFDIR and not entry.orig_filename.endswith(("/", "\\"))
