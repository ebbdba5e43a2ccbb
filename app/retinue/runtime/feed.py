"""Following runs. One poller serves all of a process's watchers, so it doesn't matter who writes the events."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import bindparam, select
from sqlmodel import col

from retinue.auth.expiry import require_valid
from retinue.core.actor import Actor
from retinue.core.db import Database, Session
from retinue.core.db.outages import RETRY_SECONDS
from retinue.core.problems import Code, Outage, Problem, Refused
from retinue.runtime.records import events_after, get_run, require_still_seen
from retinue.runtime.tables import Event, Run, RunStatus

P = ParamSpec("P")
T = TypeVar("T")

POLL_SECONDS = 0.1
RECHECK_SECONDS = 2  # How soon a stream with nothing to say ends, once its share or token is taken away.
_PROGRESS = select(col(Run.id), col(Run.last_sequence), col(Run.attempt), col(Run.finished_at), col(Run.status)).where(
    col(Run.id).in_(bindparam("runs", expanding=True))
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Progress:
    sequence: int
    attempt: int
    finished: bool
    paused: bool


class Dismissed(Refused):
    """This server is stopping. The run is not affected."""


def _progress(session: Session, run_ids: set[str]) -> dict[str, Progress]:
    rows = session.run(_PROGRESS, runs=list(run_ids))
    return {
        row.id: Progress(row.last_sequence, row.attempt, row.finished_at is not None, row.status == RunStatus.PAUSED)
        for row in rows
    }


def _news(session: Session, actor: Actor, run_id: str, after: int) -> list[Event]:
    require_still_seen(session, actor, run_id)
    return events_after(session, run_id, after)


class Feed:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._watchers: dict[asyncio.Future[Progress], tuple[str, Callable[[Progress], bool]]] = {}
        self._woken = asyncio.Event()
        self._poller: asyncio.Task[None] | None = None
        self._clients: set[asyncio.Future[Progress]] = set()
        self._has_dismissed = False

    @property
    def followed(self) -> set[str]:
        """The runs that clients are waiting on."""
        return {self._watchers[future][0] for future in self._clients}

    def dismiss(self) -> None:
        """From now on a client that would have to wait gets `Dismissed`."""
        self._has_dismissed = True
        self.wake()

    def wake(self) -> None:
        """Look now rather than at the next poll."""
        self._woken.set()

    async def until(self, run_id: str, condition: Callable[[Progress], bool], *, for_client: bool = False) -> Progress:
        future: asyncio.Future[Progress] = asyncio.get_running_loop().create_future()
        self._watchers[future] = (run_id, condition)
        if for_client:
            self._clients.add(future)
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        self.wake()
        try:
            return await future
        finally:
            del self._watchers[future]
            self._clients.discard(future)

    async def settled(self, run_id: str, *, for_client: bool = False) -> None:
        """Wait until the run has ended or paused."""
        await self.until(run_id, lambda progress: progress.finished or progress.paused, for_client=for_client)

    async def look(self, work: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """A read for a client that follows a run. Like the run, it waits out an outage."""
        while True:
            try:
                return await self.database.read(work, *args, **kwargs)
            except Outage:
                if self._has_dismissed:
                    raise Dismissed(Problem(Code.UNAVAILABLE, "This server is stopping. Connect again.")) from None
            await asyncio.sleep(RETRY_SECONDS)

    async def follow(self, actor: Actor, run_id: str, after: int = 0) -> AsyncIterator[list[Event]]:
        """The events after that sequence number, as they are stored, until the run has ended."""
        await self.database.read(get_run, actor, run_id)
        while True:
            try:
                async with asyncio.timeout(RECHECK_SECONDS):
                    progress = await self.until(run_id, _is_past(after), for_client=True)
            except TimeoutError:
                await self.look(require_valid, actor)
                await self.look(require_still_seen, actor, run_id)
                continue
            if events := await self.look(_news, actor, run_id, after):
                after = events[-1].sequence
                yield events
            if progress.finished:
                return

    async def _poll(self) -> None:
        while self._watchers:
            self._woken.clear()
            # One who begins to watch during the read must not be given what was true before.
            watchers = dict(self._watchers)
            try:
                found = await self.database.read(_progress, {run_id for run_id, _ in watchers.values()})
            except Outage:
                found = {}
            except Exception:
                log.exception("Could not look for new events")
                found = {}
            for future, (run_id, condition) in watchers.items():
                if run_id in found and not future.done() and condition(found[run_id]):
                    future.set_result(found[run_id])
                if self._has_dismissed and future in self._clients and not future.done():
                    cause = f"This server is stopping. {run_id} is not affected: connect again to follow it."
                    future.set_exception(Dismissed(Problem(Code.UNAVAILABLE, cause)))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), POLL_SECONDS)


def _is_past(sequence: int) -> Callable[[Progress], bool]:
    return lambda progress: progress.finished or progress.sequence > sequence
