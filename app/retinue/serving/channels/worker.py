"""Each server's share of the channels' work. It holds nothing that another server could not find in the tables."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from retinue.core import clock
from retinue.core.db import Database, Session
from retinue.core.problems import Outage
from retinue.runtime.feed import Feed
from retinue.runtime.start.accept import Launcher
from retinue.serving.channels import answering, provisioning, replies
from retinue.serving.channels.traffic import forget_old
from retinue.serving.channels.waking import WAKER

IDLE_SECONDS = 5
BUSY_SECONDS = 0.5  # While a message is open, since its run may go on in any process.
FORGET_SECONDS = 3_600
ENDING_SECONDS = 5
MAX_AT_ONCE = 16  # Of each kind of job, so that a slow provider holds up no run.

log = logging.getLogger(__name__)

_Jobs = dict[str, Callable[[], Awaitable[object]]]


@dataclass
class _Worker:
    database: Database
    feed: Feed
    launcher: Launcher

    def __post_init__(self) -> None:
        self.woken = asyncio.Event()
        self.tasks: dict[str, asyncio.Task[None]] = {}

    async def work(self) -> None:
        forgotten_at = time.monotonic() - FORGET_SECONDS + 60
        while True:
            self.woken.clear()
            seconds: float = IDLE_SECONDS
            try:
                jobs, seconds = await self.database.read(self._due)
                for name, job in jobs.items():
                    self._begin(name, job)
                if time.monotonic() - forgotten_at > FORGET_SECONDS:
                    forgotten_at = time.monotonic()
                    await self.database.write(forget_old)
            except Outage:
                pass  # It is logged where it is met.
            except Exception:
                log.exception("Could not look for the channels' work")
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self.woken.wait()

    def _due(self, session: Session) -> tuple[_Jobs, float]:
        """With the seconds until it is worth looking again."""
        database = self.database
        now = clock.now()
        jobs: _Jobs = {}
        waits: list[float] = [IDLE_SECONDS]
        for key in provisioning.due_errands(session):
            jobs[f"errand {key}"] = partial(provisioning.run_errand, database, key)
        if answering.any_open(session):
            waits.append(BUSY_SECONDS)
            for number in answering.next_in_line(session):
                jobs[f"start {number}"] = partial(self._start, number)
            for number in answering.with_news(session):
                jobs[f"report {number}"] = partial(database.write, answering.report, number, self.launcher)
        for number, due_at in replies.next_replies(session):
            if due_at <= now:
                jobs[f"reply {number}"] = partial(replies.deliver, database, number)
            waits.append((due_at - now).total_seconds() if due_at > now else BUSY_SECONDS)
        return jobs, min(waits)

    def _begin(self, name: str, job: Callable[[], Awaitable[object]]) -> None:
        async def run() -> None:
            try:
                await job()
            except Outage:
                await asyncio.sleep(IDLE_SECONDS)
            except Exception:
                log.exception("The channels' job “%s” failed, and will be tried again", name)
                await asyncio.sleep(IDLE_SECONDS)
            finally:
                del self.tasks[name]

        kind = name.split()[0]
        if name not in self.tasks and sum(other.startswith(kind) for other in self.tasks) < MAX_AT_ONCE:
            self.tasks[name] = asyncio.create_task(run())

    async def _start(self, number: int) -> None:
        if run_id := await answering.start(self, number):
            self._begin(f"watch {run_id}", partial(self._watch, run_id))

    async def _watch(self, run_id: str) -> None:
        """Only for speed: the next look would find it too."""
        await self.feed.settled(run_id)
        self.woken.set()

    async def end(self) -> None:
        """A reply that is on its way gets a moment to be settled, or it would be sent again."""
        if sending := [task for name, task in self.tasks.items() if name.startswith("reply")]:
            await asyncio.wait(sending, timeout=ENDING_SECONDS)
        for task in (tasks := list(self.tasks.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def serving_channels(database: Database, feed: Feed, launcher: Launcher) -> AsyncIterator[None]:
    worker = _Worker(database, feed, launcher)
    working = asyncio.create_task(worker.work())
    try:
        with WAKER.calling(database, worker.woken.set):
            yield
    finally:
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)
        await worker.end()
