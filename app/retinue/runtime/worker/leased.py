"""Runs that a command carries out itself. They end with it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sqlalchemy.exc import SQLAlchemyError

from retinue.core.db import Session
from retinue.core.problems import Code, Problem
from retinue.runtime import journal
from retinue.runtime.presence import bury, dead_processes, present
from retinue.runtime.tables import RunStatus
from retinue.runtime.worker.runner import Runner

RETRY_SECONDS = 1

log = logging.getLogger(__name__)


class LeasedLauncher:
    def __init__(self, runner: Runner, lease: str) -> None:
        self.lease = lease
        self.tasks: set[asyncio.Task[None]] = set()
        self._runner = runner
        self._loop = asyncio.get_running_loop()

    def launch(self, session: Session, run_id: str, launch_number: int) -> None:
        session.after_commit.append(lambda: self._loop.call_soon_threadsafe(self._begin, run_id, launch_number))

    def _begin(self, run_id: str, launch_number: int) -> None:
        task = self._loop.create_task(self._carry_out(run_id, launch_number))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def _carry_out(self, run_id: str, launch_number: int) -> None:
        """No sweep takes up a leased run whose events can't be written, so it is ended here once that can be."""
        try:
            return await self._runner.execute(run_id, launch_number)
        except SQLAlchemyError:
            log.exception("Run %s has stopped, because its events can't be written", run_id)
        problem = Problem(Code.UNAVAILABLE, "The run stopped, because its events could not be written.")
        with suppress(journal.Superseded):
            while True:
                with suppress(SQLAlchemyError):
                    await self._runner.database.write(journal.finish, journal.Claim(run_id), RunStatus.FAILED, problem)
                    return self._runner.feed.wake()
                await asyncio.sleep(RETRY_SECONDS)


@asynccontextmanager
async def leased(runner: Runner) -> AsyncIterator[LeasedLauncher]:
    for process_id in await runner.database.read(dead_processes):
        await runner.database.write(bury, process_id)
    async with present(runner.database) as process_id, runner.working(process_id):
        launcher = LeasedLauncher(runner, process_id)
        try:
            yield launcher
        finally:
            for task in launcher.tasks:
                task.cancel()
            await asyncio.gather(*launcher.tasks, return_exceptions=True)
        await runner.extractor.drain()
