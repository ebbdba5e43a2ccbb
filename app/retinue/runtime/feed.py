"""Following runs. One poller serves all of a process's watchers, so it doesn't matter who writes the events."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import bindparam, select
from sqlmodel import col

from retinue.auth.expiry import require_valid
from retinue.core.actor import Actor, Permission
from retinue.core.db import Database, Session
from retinue.core.db.outages import RETRY_SECONDS
from retinue.core.problems import Code, Outage, Problem, Refused, refusal
from retinue.runtime.events import Finished, TextDelta
from retinue.runtime.records import events_after, require_still_seen
from retinue.runtime.tables import Event, Run, RunStatus

P = ParamSpec("P")
T = TypeVar("T")

POLL_SECONDS = 0.1
RECHECK_SECONDS = 0.9  # So that a stream ends within a second, once its share, key or token is taken away.
_PROGRESS = select(col(Run.id), col(Run.last_sequence), col(Run.attempt), col(Run.finished_at), col(Run.status)).where(
    col(Run.id).in_(bindparam("runs", expanding=True))
)

log = logging.getLogger(__name__)

Check = Callable[[Session], object]
"""Raises `Refused` unless the caller may still follow the run."""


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


def may_read(actor: Actor, run_id: str) -> Check:
    """Return the check for a user who follows a run: their token or sign-in, their role and their share."""

    def check(session: Session) -> None:
        actor.require(Permission.READ)
        require_valid(session, actor)
        require_still_seen(session, actor, run_id)

    return check


def _news(session: Session, run_id: str, after: int) -> tuple[list[Event], bool]:
    """Return the stored events after that sequence number, and whether they are the run's last."""
    progress = _progress(session, {run_id}).get(run_id)
    if progress is None:
        raise refusal(Code.NOT_FOUND, f'There is no run "{run_id}".')
    events = events_after(session, run_id, after)
    return events, progress.finished or any(event.kind == Finished.kind for event in events)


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

    async def follow(self, run_id: str, check: Check, after: int = 0) -> AsyncGenerator[list[Event]]:
        """Yield the run's events after that sequence number, text deltas included, until the run has ended.

        The first list has all that has happened so far, and is the only one that may be empty. The check is made about
        once a second, also while nothing is said, and before a list that has more than deltas.
        """
        now = asyncio.get_running_loop().time
        due = now()
        events, has_ended = await self.look(_news, run_id, after)
        is_first = True
        while True:
            if now() >= due or any(event.kind != TextDelta.kind for event in events):
                due = now() + RECHECK_SECONDS
                await self.look(check)
            if events or is_first:
                after = events[-1].sequence if events else after
                is_first = False
                yield events
            if has_ended:
                return
            try:
                async with asyncio.timeout_at(due):
                    await self.until(run_id, _is_past(after), for_client=True)
            except TimeoutError:
                events = []
            else:
                events, has_ended = await self.look(_news, run_id, after)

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
