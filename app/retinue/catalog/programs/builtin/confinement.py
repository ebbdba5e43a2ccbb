"""Keeps the file Programs inside the working folder."""

import os
from functools import cache
from pathlib import Path

from retinue.catalog.programs.context import CallContext
from retinue.core.problems import Code, refusal


def working_folder(context: CallContext) -> Path:
    if context.cwd is None:
        raise refusal(Code.NOT_READY, "This Program needs a working folder. Set the agent's environment.cwd.")
    if not context.cwd.is_dir():
        raise refusal(Code.NOT_READY, f"The working folder {context.cwd} does not exist.")
    return context.cwd


def is_reachable(context: CallContext, resolved: Path) -> bool:
    """Tell whether a file Program may use the path.

    A working folder that holds the data folder opens neither its key nor its Programs.
    """
    cwd = context.cwd
    data = context.database.settings.data
    if cwd is None or not resolved.is_relative_to(cwd) or resolved.is_relative_to(data / "programs"):
        return False
    return not (data.is_relative_to(cwd) and resolved.is_relative_to(data)) and not _is_database(context, resolved)


def _is_database(context: CallContext, resolved: Path) -> bool:
    """Tell whether the path is the SQLite database or a file beside it.

    RETINUE_DATABASE_URL can put those outside the data folder.
    """
    database = context.database
    return database.is_sqlite and str(resolved) in _sqlite_files(str(database.url.database))


@cache
def _sqlite_files(path: str) -> set[str]:
    return {os.path.realpath(path) + ending for ending in ("", "-wal", "-shm", "-journal")}


def confined(context: CallContext, path: str) -> Path:
    """Return the path with its links resolved, and refuse one that the file Programs may not use."""
    resolved = Path(os.path.realpath(working_folder(context) / path))
    if ".." in Path(path).parts or not resolved.is_relative_to(working_folder(context)):
        raise refusal(Code.FORBIDDEN, f'"{path}" is outside the working folder. Give a path inside it, without "..".')
    if not is_reachable(context, resolved):
        raise refusal(Code.FORBIDDEN, f'"{path}" is in Retinue\'s own data folder, or is its database.')
    return resolved
