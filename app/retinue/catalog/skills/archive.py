"""Takes a skill that is uploaded, as files or as a zip."""

import asyncio
import zipfile
from collections.abc import Iterable, Iterator

from retinue.catalog.skills import store
from retinue.catalog.skills.folder import read_folder
from retinue.catalog.skills.rules import MAX_FILES, MAX_FOLDER_BYTES, check_extent, plain_path
from retinue.catalog.skills.tables import Skill
from retinue.core.actor import Actor, Permission
from retinue.core.data import zips
from retinue.core.db import Database
from retinue.core.problems import Code, refusal

_ENTRIES_PER_FILE = 10  # Leaves room for folders and for what archivers add.


def unzip(archive: bytes) -> Iterator[tuple[str, bytes]]:
    if zips.most_entries(archive) > _ENTRIES_PER_FILE * MAX_FILES:
        check_extent(MAX_FILES + 1, 0)
    size = 0
    try:
        with zips.open_zip(archive) as zipped:
            for entry in zipped.infolist():
                if _is_file(entry):
                    with zipped.open(entry) as file:
                        content = file.read(MAX_FOLDER_BYTES - size + 1)
                    size += len(content)
                    check_extent(0, size)
                    yield entry.orig_filename, content
    except zips.DAMAGED:
        raise refusal(Code.INVALID, "This is not a zip file, or it is damaged.", "zip") from None


def _is_file(entry: zipfile.ZipInfo) -> bool:
    """Tell a plain file from a folder, and refuse anything else."""
    if entry.orig_filename in ("/", "./"):
        return False
    path = plain_path(entry.orig_filename)
    if cause := zips.why_unreadable(entry):
        raise refusal(Code.INVALID, f'"{path}" {cause}', "zip")
    return not zips.is_folder(entry)


async def upload_skill(
    database: Database,
    actor: Actor,
    files: Iterable[tuple[str, bytes]],
    name: str | None = None,
    expected_revision: int | None = None,
    categories: list[str] | None = None,
) -> Skill:
    """Save an uploaded skill.

    `files` is consumed on a thread, before the transaction begins, so it may unpack or read as it goes.
    """
    actor.require(Permission.EDIT)
    folder = await asyncio.to_thread(read_folder, files)
    return await database.write(store.save_folder, actor, folder, name, expected_revision, categories)
