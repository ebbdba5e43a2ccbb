"""Repeating an action in the background for as long as a block runs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from retinue.core.problems import Outage

log = logging.getLogger(__name__)


@asynccontextmanager
async def repeating(seconds: float, action: Callable[[], Awaitable[object]]) -> AsyncIterator[None]:
    async def repeat() -> None:
        while True:
            await asyncio.sleep(seconds)
            try:
                with suppress(Outage):  # An outage is logged where it is detected.
                    await action()
            except Exception:
                log.exception("Background work failed, and will be tried again")

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
