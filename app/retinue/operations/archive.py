"""The backup's file: a zip of one SQLite database, the programs folder, perhaps the key, and a list of them all."""

import hashlib
import os
import shutil
import zipfile
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path, PurePosixPath, PureWindowsPath

from pydantic import BaseModel, ValidationError

from retinue.core.data.zips import DAMAGED, why_unreadable
from retinue.core.problems import Code, Refused, refusal

FORMAT = 1
DATABASE = "retinue.db"
KEY = "instance.key"
PROGRAMS = "programs"

_MANIFEST = "retinue-backup.json"
_MAX_MANIFEST = 16 * 2**20


class Member(BaseModel):
    size: int
    sha256: str


class Manifest(BaseModel):
    format: int = FORMAT
    release: str
    created_at: datetime
    files: dict[str, Member] = {}

    @property
    def holds_key(self) -> bool:
        return KEY in self.files


def pack(file: Path, manifest: Manifest, members: Mapping[str, Path]) -> None:
    """Write the backup's zip, which only its owner can read. It is on disk when this returns."""
    file.touch(mode=0o600)
    with file.open("wb") as stream:
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, path in members.items():
                entry = zipfile.ZipInfo.from_file(path, name, strict_timestamps=False)
                entry.compress_type = zipfile.ZIP_DEFLATED
                digest = hashlib.sha256()
                with path.open("rb") as content, archive.open(entry, "w") as packed:
                    while chunk := content.read(
                        2**20
                    ):  # Hashed as it is packed, since a Program may be saved meanwhile.
                        digest.update(chunk)
                        packed.write(chunk)
                manifest.files[name] = Member(size=entry.file_size, sha256=digest.hexdigest())
            archive.writestr(_MANIFEST, manifest.model_dump_json(indent=2))
        stream.flush()
        os.fsync(stream.fileno())


def unpack(file: Path, folder: Path) -> Manifest:
    """Unpack a backup into the folder, and return its manifest. Refuse a file that is not a whole backup."""
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = _manifest(archive, file)
            for name, member in manifest.files.items():
                entry = archive.getinfo(name)
                if not _is_ours(name) or why_unreadable(entry) or entry.file_size != member.size:
                    raise damaged(file, f"{name!r} does not belong in it")
                path = folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(entry) as packed, path.open("w+b") as content:
                    shutil.copyfileobj(packed, content)
                    content.seek(0)
                    if hashlib.file_digest(content, "sha256").hexdigest() != member.sha256:
                        raise damaged(file, f"{name!r} has changed")
                path.chmod(0o600 | (entry.external_attr >> 16) & 0o755)
    except KeyError:
        raise damaged(file, "a file is missing from it") from None
    except DAMAGED as error:
        raise damaged(file, str(error)) from None
    return manifest


def damaged(file: Path, cause: str) -> Refused:
    return refusal(Code.INVALID, f"{file} is damaged, or is not a backup of Retinue: {cause}. Nothing was changed.")


def _manifest(archive: zipfile.ZipFile, file: Path) -> Manifest:
    if _MANIFEST not in archive.namelist() or why_unreadable(archive.getinfo(_MANIFEST)):
        raise damaged(file, f"it has no {_MANIFEST}")
    try:
        with archive.open(_MANIFEST) as packed:
            manifest = Manifest.model_validate_json(packed.read(_MAX_MANIFEST))
    except ValidationError:
        raise damaged(file, f"its {_MANIFEST} can't be read") from None
    if manifest.format != FORMAT:
        raise refusal(Code.INVALID, f"{file} is from a newer Retinue. Restore it with that one. Nothing was changed.")
    if DATABASE not in manifest.files:
        raise damaged(file, "it has no database")
    return manifest


def _is_ours(name: str) -> bool:
    parts = PurePosixPath(name).parts
    stays_inside = ".." not in PureWindowsPath(name).parts and (os.name != "nt" or ":" not in name)
    return name in (DATABASE, KEY) or (len(parts) > 1 and parts[0] == PROGRAMS and stays_inside)
