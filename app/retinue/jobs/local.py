"""The jobs of a command or a script. They are tasks of its event loop, because DBOS is slow to import and to launch."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress

from retinue.core.db import Database, Session
from retinue.core.repeating import repeating
from retinue.jobs.engine import Beside, Engine
from retinue.jobs.kinds import InCommands, JobKind, Workers, due_jobs
from retinue.jobs.presence import dead_processes

SWEEP_SECONDS = 5
EXIT_SECONDS = 15


class LocalEngine(Engine):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._places: dict[JobKind, asyncio.Semaphore] = {}

    @property
    def lease(self) -> str:
        return self.process_id

    def start(self, session: Session, kind: JobKind, key: str) -> None:
        if kind.in_commands is InCommands.NEVER or kind not in self._workers:
            return
        if kind.needs_hold:  # Or a server could take it first, and this command would exit before it is done.
            self._hold(session, kind, key)
        session.after_commit.append(lambda: self._loop.call_soon_threadsafe(self._begin, kind, key))

    @asynccontextmanager
    async def working(self, workers: Workers, beside: Beside) -> AsyncIterator[None]:
        self._places = {kind: asyncio.Semaphore(kind.at_once) for kind in workers if kind.at_once}
        async with self._present(workers, beside), self._taking_starts():
            for process_id in await self.database.read(dead_processes):
                await self.database.write(self._bury, process_id)
            try:
                async with repeating(SWEEP_SECONDS, self.sweep):
                    yield
                await self._end(InCommands.UNTIL_EXIT)
                await self._wait_for(InCommands.TO_THE_END)
            finally:
                await self._end(InCommands.UNTIL_EXIT, InCommands.TO_THE_END)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wait_for(InCommands.WHEN_DUE), EXIT_SECONDS)
                await self.let_go()

    async def sweep(self) -> None:
        """Begin the jobs that commands do whenever they are due, such as another try at a notice."""
        kinds = tuple(kind for kind in self._workers if kind.in_commands is InCommands.WHEN_DUE)
        for kind, key in await self.database.read(lambda session: self._available(session, due_jobs(session, kinds))):
            if (kind, key) not in self._turns:
                self._begin(kind, key)

    def _begin(self, kind: JobKind, key: str) -> None:
        async def in_its_turn() -> None:
            async with self._places.get(kind) or nullcontext():
                await self._carry_out(kind, key)

        self._spawn(kind, in_its_turn())

    async def _end(self, *ways: InCommands) -> None:
        await asyncio.sleep(0)  # A start may be on its way.
        await self.let_go(lambda kind: kind.in_commands in ways)

    async def _wait_for(self, way: InCommands) -> None:
        """A job may start another, so this looks again after each."""
        while tasks := [task for task, kind in self._tasks.items() if kind.in_commands is way]:
            await asyncio.wait(tasks)
