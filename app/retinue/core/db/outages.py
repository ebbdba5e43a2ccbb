"""Telling a database that is full or away from a fault of ours, and waiting until it is back."""

import asyncio
import errno
import logging
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy.exc import DBAPIError, OperationalError

from retinue.core.problems import Code, Outage, Problem

T = TypeVar("T")

RETRY_SECONDS = 0.5
LOG_SECONDS = 10

_FULL = "The disk is full, so nothing can be saved. Free some space, and try again."
_AWAY = "The database can't be reached. Try again in a moment."
_UNSURE = "The database went away while it was saving, so the change may have been made. Look before you repeat it."
_SQLITE = {
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_IOERR: "The database's disk reports an error. It may be full, over its quota or failing.",
    sqlite3.SQLITE_CANTOPEN: "The database's files can't be opened. Their disk may be full or gone.",
    sqlite3.SQLITE_READONLY: "The database is read-only, so nothing can be saved.",
    sqlite3.SQLITE_BUSY: "Another process keeps the database locked. Try again in a moment.",
}
# The keys are prefixes of SQLSTATE codes.
_POSTGRES = {
    "53100": _FULL,
    "53300": "The database takes no more connections. Try again in a moment.",
    "25006": _SQLITE[sqlite3.SQLITE_READONLY],
    "57P": _AWAY,
    "08": _AWAY,
}

log = logging.getLogger(__name__)
_logged: dict[str, float] = {}


class _DatabaseOutage(Outage, OperationalError):
    """An outage that is also an error of SQLAlchemy's, so that code which catches those catches it too."""

    def __init__(self, message: str, cause: BaseException) -> None:
        OperationalError.__init__(self, None, None, cause)
        self.problems = [Problem(Code.UNAVAILABLE, message)]
        self.may_have_committed = message == _UNSURE


def outage_of(error: BaseException, committing: bool = False) -> Outage | None:
    if isinstance(error, Outage):
        return error
    cause: BaseException | None = error
    # Rolling back after the first error may fail too, with one that says less.
    while isinstance(cause, DBAPIError | sqlite3.Error | OSError):
        if message := _message(cause):
            original = getattr(cause, "orig", cause)
            if time.monotonic() >= _logged.get(message, 0):
                _logged[message] = time.monotonic() + LOG_SECONDS
                log.error("%s (%s)", message, str(original).partition("\n")[0])
            return _DatabaseOutage(_UNSURE if committing and message == _AWAY else message, original)
        cause = cause.__context__
    return None


def _message(error: BaseException) -> str | None:
    if isinstance(error, OSError):
        return _FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else None
    original = getattr(error, "orig", error)
    if isinstance(original, sqlite3.Error):
        return _SQLITE.get(getattr(original, "sqlite_errorcode", 0) & 0xFF)
    if state := getattr(original, "sqlstate", None):
        return next((message for start, message in _POSTGRES.items() if state.startswith(start)), None)
    return _AWAY if isinstance(error, OperationalError) else None


@dataclass
class _Patience:
    lasts: bool


_patience: ContextVar[_Patience | None] = ContextVar("patience", default=None)


@contextmanager
def waiting_out_outages() -> Iterator[None]:
    """Make units of work wait for the database rather than fail, in this block and in the tasks that it starts.

    The waiting ends with the block.
    """
    token = _patience.set(patience := _Patience(True))
    try:
        yield
    finally:
        patience.lasts = False
        _patience.reset(token)


async def patiently(unit: Callable[[], Awaitable[T]]) -> T:
    """Run the unit of work, and retry it after an outage if within `waiting_out_outages`.

    A unit that may have committed is never repeated.
    """
    while True:
        try:
            return await unit()
        except Outage as outage:
            if outage.may_have_committed or not ((patience := _patience.get()) and patience.lasts):
                raise
        await asyncio.sleep(RETRY_SECONDS)
