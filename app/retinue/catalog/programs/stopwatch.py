"""A function's timeout, which doesn't count the time that it waits for agents."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager


class Stopwatch:
    """A timeout that can be paused. Use it on the event loop only."""

    def __init__(self) -> None:
        self._deadline: asyncio.Timeout | None = None
        self._left = 0.0
        self._waits = 0

    @asynccontextmanager
    async def limit(self, seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
        async with asyncio.timeout(seconds) as deadline:
            self._deadline = None if seconds is None else deadline
            try:
                yield deadline
            finally:
                self._deadline = None

    @contextmanager
    def stopped(self) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        self._waits += 1
        if self._deadline and not self._deadline.expired() and (when := self._deadline.when()):
            self._left = when - now()
            self._deadline.reschedule(None)
        try:
            yield
        finally:
            self._waits -= 1
            if self._deadline and not self._deadline.expired() and not self._waits:
                self._deadline.reschedule(now() + self._left)
