"""Ending a read early: because it is too slow for where it runs, or because nobody waits for it any more."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from sqlalchemy import Connection, event

# Steps are those of SQLite's virtual machine. These take a few milliseconds, and visit about 10,000 rows.
QUICK_STEPS = 100_000
QUICK_SECONDS = 1.0
_STEPS_BETWEEN_COUNTS = 2_000
_STEPS_BETWEEN_LOOKS = 500_000  # Each look waits for the interpreter's lock, which a busy event loop is slow to give.
_CANCEL_AGAIN_SECONDS = 0.1


class Interrupted(Exception):
    """The read was ended, so whatever it returned or raised means nothing."""


class Interrupter:
    """Watches one read, and ends its queries when `stop` is called from any thread."""

    def __init__(self) -> None:
        self._is_stopped = False
        self._began: float | None = None
        self._postgres: Any = None
        self._lock = threading.Lock()

    @property
    def seconds(self) -> float:
        """For how long the read has been under way, apart from its wait for a thread."""
        return 0 if self._began is None else time.monotonic() - self._began

    def stop(self) -> None:
        self._is_stopped = True
        if self._postgres:
            threading.Thread(target=self._cancel, name="retinue-cancel", daemon=True).start()

    @contextmanager
    def watching(self, connection: Connection) -> Iterator[None]:
        driver = connection.connection.driver_connection
        self._began = time.monotonic()
        if isinstance(driver, sqlite3.Connection):
            driver.set_progress_handler(lambda: self._is_stopped, _STEPS_BETWEEN_LOOKS)
        else:
            self._postgres = driver
        try:
            self._check()
            yield
        except Exception:
            if not self._is_stopped:
                raise
        finally:
            with self._lock:
                self._postgres = None
            if isinstance(driver, sqlite3.Connection):
                driver.set_progress_handler(None, 0)
        if self._is_stopped:
            connection.invalidate()  # A cancellation that is still on its way must not meet someone else's query.
            raise Interrupted

    def check_before_each_query(self, connection: Connection) -> None:
        """Make each query check first whether the read was stopped.

        This suits a read that is made of many short queries, and slows each of them a little.
        """
        event.listen(connection, "before_cursor_execute", self._check)

    def _check(self, *_: object) -> None:
        if self._is_stopped:
            raise Interrupted

    def _cancel(self) -> None:
        """Cancel the PostgreSQL query again and again until the read has ended, since a cancellation that comes between
        two queries is dropped.
        """
        import psycopg

        while True:
            with self._lock, suppress(psycopg.Error):
                if self._postgres is None:
                    return
                self._postgres.cancel_safe(timeout=5)
            time.sleep(_CANCEL_AGAIN_SECONDS)


@contextmanager
def within_quick_steps(connection: Connection) -> Iterator[None]:
    """Interrupt a read of SQLite once its queries have together taken more steps than the event loop can spare."""
    driver: Any = connection.connection.driver_connection
    steps = 0

    def is_spent() -> bool:
        nonlocal steps
        steps += _STEPS_BETWEEN_COUNTS
        return steps > QUICK_STEPS

    driver.set_progress_handler(is_spent, _STEPS_BETWEEN_COUNTS)
    try:
        yield
    except Exception:
        if steps <= QUICK_STEPS:
            raise
    finally:
        driver.set_progress_handler(None, 0)
    if steps > QUICK_STEPS:
        raise Interrupted


class Client:
    """The client that sent a request.

    If it leaves while the request waits for a slow read, the request is cancelled. A request that has written something
    is carried through, since it may have more to write.
    """

    def __init__(self) -> None:
        self.until_gone: Callable[[], Awaitable[None]] | None = None  # Set once there is a way to know.
        self._may_cancel = True
        self._has_cancelled = False
        self._slow_reads = 0
        self._watch: asyncio.Task[None] | None = None

    def __enter__(self) -> None:
        self._request = asyncio.current_task()
        self._token = CLIENT.set(self)

    def __exit__(self, kind: object, *_: object) -> bool:
        self.carry_through()
        CLIENT.reset(self._token)
        if self._has_cancelled and self._request:
            return self._request.uncancel() == 0 and kind is asyncio.CancelledError
        return False

    def carry_through(self) -> None:
        self._may_cancel = False

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Watch for the client's leaving, for as long as a slow read takes."""
        self._slow_reads += 1
        if self._watch is None and self._may_cancel and self.until_gone:
            self._watch = asyncio.create_task(self._cancel_when(self.until_gone))
        try:
            yield
        finally:
            self._slow_reads -= 1
            if self._watch and not self._slow_reads:
                self._watch.cancel()
                self._watch = None

    async def _cancel_when(self, gone: Callable[[], Awaitable[None]]) -> None:
        await gone()
        if self._may_cancel and self._request:
            self._may_cancel = False
            self._has_cancelled = self._request.cancel()


CLIENT: ContextVar[Client | None] = ContextVar("client", default=None)
