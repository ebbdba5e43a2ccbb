"""Stopping gently: take no more runs, let what has begun end, hand over the rest, and tell those who follow it."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sqlmodel import col, select

from retinue.core.db import Session
from retinue.jobs.kinds import JobKind
from retinue.runtime.feed import Feed
from retinue.runtime.tables import Run, RunStatus

if TYPE_CHECKING:
    from retinue.jobs.durable import DurableEngine

POLL_SECONDS = 0.1
LOOKS = 3


@dataclass
class Drain:
    engine: "DurableEngine"
    runs: JobKind
    feed: Feed
    has_begun: bool = False

    @property
    def runs_under_way(self) -> int:
        return self.engine.count_under_way(self.runs)

    async def run(self, hurry: asyncio.Event) -> int:
        """Wait for the configured time at most, or until `hurry` is set. Return how many runs are handed over."""
        self.has_begun = True
        self.engine.stop_asking_models()
        waits = [asyncio.create_task(self._until_idle()), asyncio.create_task(hurry.wait())]
        seconds = self.feed.database.settings.drain_seconds
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for task in waits:
            task.cancel()
        await asyncio.gather(*waits, return_exceptions=True)
        left = await self.engine.let_go(lambda kind: kind.asks_models)
        self.feed.dismiss()
        return left.count(self.runs)

    async def _until_idle(self) -> None:
        """A stream is between two waits now and then, so one look would miss it."""
        followed: set[str] = set()
        idle = 0
        while idle < LOOKS:
            followed |= self.feed.followed
            idle = 0 if await self._is_busy(followed) else idle + 1
            await asyncio.sleep(POLL_SECONDS)

    async def _is_busy(self, followed: set[str]) -> bool:
        if self.runs_under_way:
            return True
        return bool(followed) and await self.feed.database.read(_any_running, list(followed))


def _any_running(session: Session, run_ids: list[str]) -> bool:
    """A stream is not kept open for a run that waits, for a person or for a worker."""
    running = select(Run.id).where(col(Run.id).in_(run_ids), Run.status == RunStatus.RUNNING)
    return session.exec(running.limit(1)).first() is not None
