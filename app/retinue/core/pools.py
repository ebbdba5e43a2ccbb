"""Threads for costly work, so that a burst of it takes a known amount of memory and processor."""

import asyncio
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from retinue.core.problems import Code, Problem, TryLater
from retinue.core.spans import SpanThreads

P = ParamSpec("P")
T = TypeVar("T")

RETRY_SECONDS = 5


class BoundedPool:
    """Does a few pieces of work at once and lets some more wait. The rest are refused with the message `busy`."""

    def __init__(self, name: str, at_once: int, waiting: int, busy: str) -> None:
        self._threads = SpanThreads(at_once, f"retinue-{name}")
        self._places = threading.Semaphore(at_once + waiting)
        self._busy = busy

    async def run(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        if not self._places.acquire(blocking=False):
            raise TryLater(Problem(Code.LIMIT_EXCEEDED, self._busy), RETRY_SECONDS)
        future = self._threads.submit(work, *args, **kwargs)
        future.add_done_callback(lambda _: self._places.release())
        return await asyncio.wrap_future(future)
