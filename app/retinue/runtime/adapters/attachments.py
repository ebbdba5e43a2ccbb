"""A conversation's files for an adapter, which gets each as it is, and a document's text too."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from retinue.conversations.content import FilePart
from retinue.conversations.files import content_of_file, text_of_file
from retinue.conversations.uploads import MAX_BYTES
from retinue.core.db import Session

_ROOM = 3 * MAX_BYTES


def path_of(file: FilePart) -> str:
    """Return where the file is, among those of the run."""
    return str(PurePosixPath("attachments", file.id, file.name))


def newest_files(session: Session, files: Sequence[FilePart]) -> dict[str, bytes]:
    """Return the newest of these files that there is room for, by path. They are given oldest first."""
    found: dict[str, bytes] = {}
    room = _ROOM
    for file in dict.fromkeys(reversed(files)):
        if (room := room - file.size) < 0:
            break
        found[path_of(file)] = content_of_file(session, file)
    return found


def with_attachments(session: Session, message: str, files: Sequence[FilePart]) -> str:
    """Return the message, followed by where each of its files is and by the text of each document."""
    paragraphs = [message] if message else []
    for file in files:
        paragraphs.append(f'[The file "{file.name}" is attached, as {path_of(file)} among the run\'s files.]')
        if file.text_size:
            paragraphs.append(file.quoting(text_of_file(session, file)))
    return "\n\n".join(paragraphs)
