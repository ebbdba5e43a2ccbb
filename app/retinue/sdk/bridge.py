"""Waiting, from any thread or event loop, for work on the installation's loop."""

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from concurrent import futures
from functools import partial
from typing import Generic, TypeVar

from retinue.core.problems import Code, Problem
from retinue.runtime.code_runs.scope import RunStarter
from retinue.sdk.engine import current_caller, current_caller_async
from retinue.sdk.errors import RetinueError, invalid, public_errors

T = TypeVar("T")

_STOPPED = Problem(Code.UNAVAILABLE, "The installation that this belongs to has been closed.")


class _Job(Generic[T]):
    """Unlike `run_coroutine_threadsafe`, it tells when a cancelled coroutine has cleaned up."""

    def __init__(self, loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[T]]) -> None:
        self.ended: futures.Future[asyncio.Task[T]] = futures.Future()
        self.ended.set_running_or_notify_cancel()
        self._loop = loop
        self._work = work
        if loop.is_closed():
            raise RetinueError(_STOPPED)
        # An empty context, so that nothing of this caller's reaches the tasks that the work leaves behind.
        loop.call_soon_threadsafe(self._begin, context=contextvars.Context())

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())

    def result(self) -> T:
        task = self.ended.result()
        if task.cancelled():
            raise RetinueError(_STOPPED)
        with public_errors():
            return task.result()

    def _begin(self) -> None:
        self._task = asyncio.ensure_future(self._work())
        self._task.add_done_callback(self._end)

    def _end(self, task: asyncio.Task[T]) -> None:
        if not task.cancelled():
            task.exception()  # A waiter that was interrupted never asks, and asyncio would log it.
        self.ended.set_result(task)


def _check_may_block(loop: asyncio.AbstractEventLoop) -> None:
    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        return
    if running is loop:
        raise invalid("In an async Program this would wait for ever. Await its async twin, such as agent_async.")


def do(work: Callable[[RunStarter], Awaitable[T]]) -> T:
    caller = current_caller()
    _check_may_block(caller.loop)
    job = _Job(caller.loop, partial(work, caller))
    try:
        # In short waits, since on Windows a long one doesn't hear Ctrl-C.
        while not futures.wait([job.ended], 0.2).done:
            pass
    except BaseException:
        job.cancel()
        job.ended.result()
        raise
    return job.result()


async def do_async(work: Callable[[RunStarter], Awaitable[T]]) -> T:
    caller = await current_caller_async()
    job = _Job(caller.loop, partial(work, caller))
    try:
        await asyncio.wrap_future(job.ended)
    except asyncio.CancelledError:
        job.cancel()
        await asyncio.wrap_future(job.ended)
        raise
    return job.result()
