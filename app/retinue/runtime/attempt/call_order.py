"""Lets the read-only calls of one round overlap, and keeps all else in the order that the model gave.

Calls begin one after another, so rules, rates and approvals are applied in order. A read-only call lets the next one
begin once it is on its way to its tool. Any other call waits for those before it, and holds up those after it.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from retinue.catalog.entries import Risk, Tool
from retinue.runtime.journal import Superseded

T = TypeVar("T")

MAX_OVERLAPPING = 10
_START_RUNS = ("delegate", "send_message")


def only_reads(tool: Tool) -> bool:
    """Tell whether a tool is known to change nothing. One whose work is to start a run is not, as that run may."""
    return tool.classified and tool.risk is Risk.READ and tool.source != "agentic" and tool.name not in _START_RUNS


@dataclass(frozen=True)
class _Place:
    """Where a call stands among those of its round."""

    previous: asyncio.Task[Any] | None
    next_may_begin: asyncio.Future[None]


class CallOrder:
    """The calls that an attempt has under way, by their keys. A key that is not among them waits for nothing."""

    def __init__(self) -> None:
        self._places: dict[str, _Place] = {}

    async def carry_out(self, keys: Sequence[str], call: Callable[[str], Coroutine[Any, Any, T]]) -> list[T]:
        """Make each call, and return the results in order. Each must `wait_for_earlier` before it returns."""
        tasks: list[asyncio.Task[T]] = []
        try:
            for key in keys:
                if len(tasks) >= MAX_OVERLAPPING:
                    await asyncio.shield(tasks[-MAX_OVERLAPPING])
                place = _Place(tasks[-1] if tasks else None, asyncio.get_running_loop().create_future())
                self._places[key] = place
                tasks.append(asyncio.create_task(call(key)))
                await _until_next_may_begin(place, tasks)
            return [await asyncio.shield(task) for task in tasks]
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            self._places.clear()

    def let_next_begin(self, key: str) -> None:
        """Say that all that is left of this call is to read."""
        if (place := self._places.get(key)) and not place.next_may_begin.done():
            place.next_may_begin.set_result(None)

    def follows_unfinished(self, key: str) -> bool:
        """Tell whether an earlier call of the round is still under way."""
        place = self._places.get(key)
        return bool(place and place.previous and not place.previous.done())

    async def wait_for_earlier(self, key: str) -> None:
        """Return once the earlier calls of the round have their results. If one got none, the attempt is over."""
        place = self._places.get(key)
        if place is None or place.previous is None:
            return
        await asyncio.wait([place.previous])
        if place.previous.cancelled() or place.previous.exception():
            raise Superseded


async def _until_next_may_begin(place: _Place, tasks: list[asyncio.Task[T]]) -> None:
    """Wait for the latest call to end or to give way. Meanwhile, raise the error of the first call that fails."""
    while True:
        for task in tasks:
            if task.done():
                task.result()
        if tasks[-1].done() or place.next_may_begin.done():
            return
        waited: list[asyncio.Future[Any]] = [place.next_may_begin, *(task for task in tasks if not task.done())]
        await asyncio.wait(waited, return_when=asyncio.FIRST_COMPLETED)
