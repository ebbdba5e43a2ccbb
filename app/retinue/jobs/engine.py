"""Starting a job, and what servers and commands have in common when they carry one out."""

import asyncio
import contextvars
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import delete
from sqlmodel import col, select

from retinue.core.db import Database, Session
from retinue.core.ids import new_id
from retinue.core.problems import Outage
from retinue.jobs.kinds import JobKind, Workers
from retinue.jobs.presence import bury, present
from retinue.jobs.tables import JobHold, Process

# What the jobs rely on. It is entered once the process is present, and left after the last job has ended.
Beside = AbstractAsyncContextManager[None]

REST_SECONDS = 2  # After a job has raised, before it is tried again.

log = logging.getLogger(__name__)
_engines: dict[Database, list["Engine"]] = {}


def start_job(session: Session, kind: JobKind, key: object) -> None:
    """Have the job begin as soon as this transaction commits.

    This only saves time. A job that is due and was never started is found by a server within a second.
    """
    if engines := _engines.get(session.database):
        engines[-1].start(session, kind, str(key))


class Engine(ABC):
    """Carries out the jobs of one process."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self.process_id = new_id("process")
        self._workers: Workers = {}
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[asyncio.Task[None], JobKind] = {}
        self._turns: WeakValueDictionary[tuple[JobKind, str], asyncio.Lock] = WeakValueDictionary()
        self._resting: dict[tuple[JobKind, str], float] = {}

    @property
    @abstractmethod
    def lease(self) -> str | None:
        """The process with which the runs and test runs that begin here end, or None if they outlive it."""

    @abstractmethod
    def start(self, session: Session, kind: JobKind, key: str) -> None:
        """Have the job begin as soon as this transaction commits."""

    def count_under_way(self, kind: JobKind) -> int:
        return list(self._tasks.values()).count(kind)

    async def let_go(self, which: Callable[[JobKind], bool] = lambda _: True) -> list[JobKind]:
        """Cancel the jobs that are under way, and return the kind of each. They stay due."""
        tasks = {task: kind for task, kind in self._tasks.items() if which(kind)}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        return list(tasks.values())

    @asynccontextmanager
    async def _present(self, workers: Workers, beside: Beside, url: str | None = None) -> AsyncIterator[None]:
        self._workers = workers
        async with present(self.database, self._abandon, url, self.process_id), beside:
            yield

    @asynccontextmanager
    async def _taking_starts(self) -> AsyncIterator[None]:
        _engines.setdefault(self.database, []).append(self)
        try:
            yield
        finally:
            _engines[self.database].remove(self)
            if not _engines[self.database]:
                del _engines[self.database]

    def _abandon(self, session: Session, process_id: str) -> None:
        for kind in self._workers:
            if kind.abandon:
                kind.abandon(session, process_id)

    def _bury(self, session: Session, process_id: str) -> None:
        bury(session, process_id, self._abandon)

    def _spawn(self, kind: JobKind, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The task gets a fresh context, so a job inherits nothing from the request or the workflow that began it."""
        task = self._loop.create_task(job, context=contextvars.Context())
        self._tasks[task] = kind
        task.add_done_callback(self._tasks.pop)
        return task

    async def _carry_out(self, kind: JobKind, key: str) -> None:
        try:
            async with self._turns.setdefault((kind, key), asyncio.Lock()):
                if not kind.needs_hold:
                    await self._workers[kind](key)
                elif await self.database.write(self._hold, kind, key):
                    try:
                        await self._workers[kind](key)
                    finally:
                        with suppress(Outage):  # This process finds the job again, if it is still due.
                            await self.database.write(self._release, kind, key)
        except Exception as error:
            self._resting[kind, key] = time.monotonic() + REST_SECONDS
            if not isinstance(error, Outage):  # That is logged where it is met.
                log.exception("The job “%s %s” failed, and will be tried again", kind.name, key)

    def _available(self, session: Session, jobs: list[tuple[JobKind, str]]) -> list[tuple[JobKind, str]]:
        """Leave out the jobs that another process holds, and those that have just raised here."""
        now = time.monotonic()
        for job, until in list(self._resting.items()):
            if until <= now:
                self._resting.pop(job, None)
        held: set[tuple[str, str]] = set()
        if any(kind.needs_hold for kind, _ in jobs):
            others = select(Process.id).where(Process.id != self.process_id)
            held.update(session.exec(select(JobHold.kind, JobHold.key).where(col(JobHold.process_id).in_(others))))
        return [(kind, key) for kind, key in jobs if (kind.name, key) not in held and (kind, key) not in self._resting]

    def _hold(self, session: Session, kind: JobKind, key: str) -> bool:
        is_void = (col(JobHold.process_id) == self.process_id) | col(JobHold.process_id).not_in(select(Process.id))
        session.run(delete(JobHold).filter_by(kind=kind.name, key=key).where(is_void))
        return session.insert_new(JobHold(kind=kind.name, key=key, process_id=self.process_id)) is not None

    def _release(self, session: Session, kind: JobKind, key: str) -> None:
        session.run(delete(JobHold).filter_by(kind=kind.name, key=key, process_id=self.process_id))
