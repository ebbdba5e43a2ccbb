"""Carries one run to its end, in a server or in a command. Safe to call again after a crash."""

import asyncio
import importlib
import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Self

from retinue.catalog.providers.clients import ModelClients
from retinue.core import clock
from retinue.core.db import Database
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.runtime import journal
from retinue.runtime.attempt import Attempt, load_attempt
from retinue.runtime.feed import Feed
from retinue.runtime.tables import RunStatus

if TYPE_CHECKING:
    from retinue.runtime.loop import Answer

# A run that brings its process down must not do so for ever.
MAX_ATTEMPTS = 10

log = logging.getLogger(__name__)


class Runner:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.feed = Feed(database)
        self.clients = ModelClients()
        self._loop_imported = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.clients.close()

    async def execute(self, run_id: str) -> None:
        with suppress(journal.Superseded):
            run = await self.database.write(journal.take_up, run_id)
            attempt = await self.database.read(load_attempt, self.feed, run)
            work = asyncio.create_task(self._conclude(attempt))
            stopped = asyncio.create_task(
                self.feed.until(run_id, lambda now: now.finished or now.attempt != run.attempt)
            )
            try:
                await asyncio.wait([work, stopped], return_when=asyncio.FIRST_COMPLETED)
            finally:
                work.cancel()
                stopped.cancel()
                outcome, _ = await asyncio.gather(work, stopped, return_exceptions=True)
            if isinstance(outcome, Exception):
                raise outcome

    async def _conclude(self, attempt: Attempt) -> None:
        try:
            answer = await self._answer(attempt)
        except journal.Superseded:
            raise
        except Refused as refused:
            await attempt.write(journal.finish, RunStatus.FAILED, refused.problems[0])
        except Exception:
            log.exception("Run %s failed unexpectedly", attempt.run.id)
            problem = Problem(Code.UNAVAILABLE, "The run failed unexpectedly. The server's log has the cause.")
            await attempt.write(journal.finish, RunStatus.FAILED, problem)
        else:
            await attempt.write(journal.finish, RunStatus.SUCCEEDED, output=answer.output, result=answer.result)

    async def _answer(self, attempt: Attempt) -> "Answer":
        run, seconds = attempt.run, attempt.snapshot.agent_config.budget.seconds
        if run.attempt > MAX_ATTEMPTS:
            raise refusal(Code.UNAVAILABLE, f"The run was interrupted {MAX_ATTEMPTS} times, and is given up.")
        assert run.started_at
        left = seconds - (clock.now() - run.started_at).total_seconds() if seconds else None
        if not self._loop_imported:
            # pydantic-ai takes a second or two to import, which would stall every other request.
            await asyncio.to_thread(importlib.import_module, "retinue.runtime.loop")
            self._loop_imported = True
        from retinue.runtime.loop import converse

        try:
            async with asyncio.timeout(left):
                return await converse(attempt, self.clients)
        except TimeoutError:
            raise refusal(
                Code.LIMIT_EXCEEDED, f"The run needs more seconds than its {seconds:,}.", "budget.seconds"
            ) from None
