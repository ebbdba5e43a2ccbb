"""Packing exported files into a zip."""

import io
import zipfile
from collections.abc import Iterable


def zipped(files: Iterable[tuple[str, str]]) -> bytes:
    """Return a zip of files, each given as a path and its text. The same files give the same bytes."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, text in files:
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
