"""Keeping the files that a tool returns, with its run's conversation."""

import asyncio
from collections.abc import Sequence

from retinue.catalog.entries import File
from retinue.catalog.secrets.scrubbing import all_values
from retinue.conversations.content import FilePart
from retinue.conversations.files import keep_with, store_upload
from retinue.conversations.uploads import Upload, check_limits, name_for, unread
from retinue.core.db import Session
from retinue.core.problems import Code, Refused, refusal
from retinue.runtime import journal
from retinue.runtime.attempt.attempt import Attempt


async def keep_returned(attempt: Attempt, returned: Sequence[File]) -> tuple[list[FilePart], str]:
    """Store the files. Return those that were kept, and a line for the model about each, kept or not."""
    secrets = [value.encode() for value in await attempt.read(all_values)]
    kept: list[FilePart] = []
    lines = []
    for file in returned:
        try:
            check_limits([*(each.size for each in kept), len(file.content)])
            upload = await asyncio.to_thread(_checked, file, secrets)
        except Refused as refused:
            lines.append(f"[A file was not kept. {refused.problems[0].message}]")
            continue
        part = await attempt.write(_keep, attempt.run.conversation_id, upload)
        kept.append(part)
        lines.append(
            f'[The file "{part.name}" ({part.media_type}, {part.size:,} bytes) is kept with this conversation.]'
        )
    return kept, "\n".join(lines)


def _checked(file: File, secrets: list[bytes]) -> Upload:
    """A secret can't be cut out of a file without breaking it, so the file is refused."""
    if any(secret in file.content or secret in file.name.encode(errors="replace") for secret in secrets):
        raise refusal(Code.FORBIDDEN, "It holds a secret.")
    return unread(name_for(file.name, file.media_type), file.content)


def _keep(session: Session, claim: journal.Claim, conversation_id: str, upload: Upload) -> FilePart:
    journal.hold(session, claim)
    part = store_upload(session, conversation_id, upload)  # No person owns it, so nobody can attach it elsewhere.
    keep_with(session, conversation_id, [part])
    return part
