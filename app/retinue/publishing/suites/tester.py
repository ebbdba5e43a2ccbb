"""Carries out suite runs in the background, in a server or in a command."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from retinue.core.actor import Actor, Permission
from retinue.core.repeating import repeating
from retinue.publishing.suites import progress
from retinue.publishing.suites.playing import Play
from retinue.publishing.suites.progress import Begun, SuiteRequest
from retinue.publishing.suites.results import get_suite_run
from retinue.publishing.suites.tables import SuiteRun, SuiteRunStatus
from retinue.runtime.attempt.attempt import Host
from retinue.runtime.presence import present
from retinue.runtime.start.accept import Launcher

AT_ONCE = 4
POLL_SECONDS = 0.1
SWEEP_SECONDS = 2

log = logging.getLogger(__name__)


class Tester:
    def __init__(self, host: Host, launcher: Launcher) -> None:
        self._host = host
        self._launcher = launcher
        self._database = host.database
        self.tasks: set[asyncio.Task[None]] = set()

    async def start(self, actor: Actor, request: SuiteRequest) -> SuiteRun:
        """Returns once the suite run is stored. With a blocker or no cases, nothing is."""
        actor.require(Permission.EDIT)
        async with AsyncExitStack() as stack:
            # A presence of its own: however its task ends, the next sweep sees that nobody has it.
            process_id = await stack.enter_async_context(present(self._database))
            begun = await self._database.write(progress.begin, actor, request, process_id)
            task = asyncio.create_task(self._work(begun, stack.pop_all()))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return begun.run

    async def finished(self, actor: Actor, suite_run_id: str) -> SuiteRun:
        """Wait until it has ended, whichever process has it."""
        while True:
            run = await self._database.read(get_suite_run, actor, suite_run_id)
            if run.finished_at:
                return run
            await asyncio.sleep(POLL_SECONDS)

    async def sweep(self) -> None:
        for run_id in await self._database.read(progress.orphans):
            await self._database.write(progress.cut_short, run_id, SuiteRunStatus.INTERRUPTED)

    async def _work(self, begun: Begun, presence: AsyncExitStack) -> None:
        waiting = iter(range(len(begun.cases)))

        async def take_cases() -> None:
            for position in waiting:
                await Play(self._host, self._launcher, begun, position).play()

        async with presence:
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(AT_ONCE):
                        group.create_task(take_cases())
            except* progress.Ended:
                pass
            except* Exception:
                log.exception("The test run %s failed unexpectedly", begun.run.id)
            finally:
                await self._database.write(progress.cut_short, begun.run.id, SuiteRunStatus.INTERRUPTED)


@asynccontextmanager
async def testing(host: Host, launcher: Launcher) -> AsyncIterator[Tester]:
    """What is unfinished afterwards ends as interrupted."""
    tester = Tester(host, launcher)
    await tester.sweep()
    try:
        async with repeating(SWEEP_SECONDS, tester.sweep):
            yield tester
    finally:
        for task in tester.tasks:
            task.cancel()
        await asyncio.gather(*tester.tasks, return_exceptions=True)
