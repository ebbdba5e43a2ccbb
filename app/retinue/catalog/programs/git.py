"""The Git status of a Program's file."""

import asyncio

from retinue.catalog.programs.loading import programs_folder
from retinue.catalog.programs.processes import run_command
from retinue.core.problems import Refused
from retinue.core.settings import Settings

_GIT = ("git", "--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false")
_STATES = {"": "Committed", "??": "Untracked", "!!": "Ignored", "A ": "Added", "AM": "Added"}


async def git_status(settings: Settings, file: str) -> str | None:
    """Return the file's status in words, or None if it is in no repository or Git is not installed."""
    path = await asyncio.to_thread((programs_folder(settings) / file).resolve)
    try:
        status = await run_command([*_GIT, "status", "--porcelain", "--ignored", "--", path.name], path.parent, 5)
    except Refused:
        return None
    return None if status.failure else _STATES.get(status.stdout[:2], "Modified")
