import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from retinue.core.db import Database, Session


class Waker:
    """Tells this process's worker that there is something to do. Without one, another process's sweep finds it."""

    def __init__(self) -> None:
        self._workers: dict[Database, Callable[[], object]] = {}

    def after_commit(self, session: Session) -> None:
        session.after_commit.append(partial(self._wake, session.database))

    @contextmanager
    def calling(self, database: Database, woken: Callable[[], object]) -> Iterator[None]:
        """`woken` is called in this event loop, whichever thread commits."""
        self._workers[database] = partial(asyncio.get_running_loop().call_soon_threadsafe, woken)
        try:
            yield
        finally:
            self._workers.pop(database, None)

    def _wake(self, database: Database) -> None:
        if wake := self._workers.get(database):
            wake()
