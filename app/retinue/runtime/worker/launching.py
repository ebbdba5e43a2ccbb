"""Runs as jobs. A run's key is its id and its launch number, so each answer to a pause starts a new job."""

import asyncio
import logging
from contextlib import suppress

from sqlalchemy import String, cast, exists, func
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from retinue.conversations.tables import Conversation
from retinue.core.db import Session
from retinue.core.problems import Code, Problem
from retinue.jobs.engine import Engine
from retinue.jobs.kinds import NOW, InCommands, JobKind, Workers
from retinue.runtime import journal
from retinue.runtime.pauses.pauses import expire_pause
from retinue.runtime.tables import Pause, Run, RunStatus
from retinue.runtime.worker.runner import Runner

RETRY_SECONDS = 1

log = logging.getLogger(__name__)

_parent = aliased(Run)
_IS_CALLED_BY_A_METHOD = exists().where(
    col(_parent.id) == Run.parent_id,
    col(_parent.parent_id).is_(None),
    col(Conversation.id) == _parent.conversation_id,
    col(Conversation.delegated),
)
_LAUNCHED = select(col(Run.id) + ":" + cast(Run.launch_number, String)).where(
    col(Run.finished_at).is_(None),
    col(Run.lease).is_(None),
    col(Run.status) != RunStatus.PAUSED,
    # Any other child is part of its root's job. With IS NULL, SQLite would read every root there has ever been.
    (func.coalesce(Run.parent_id, "") == "") | _IS_CALLED_BY_A_METHOD,
)
PAUSE_EXPIRY = JobKind("pause_expiry", select(Pause.id).where(col(Pause.closed_at).is_(None), Pause.expires_at <= NOW))


class RunLauncher:
    """Has this process's engine carry out the runs that are accepted here."""

    def __init__(self, runner: Runner, engine: Engine) -> None:
        self._runner = runner
        self.engine = engine
        self.kind = JobKind(
            "run",
            _LAUNCHED,
            at_once=None if engine.lease else runner.database.settings.max_runs,
            in_commands=InCommands.UNTIL_EXIT,
            asks_models=True,
            starts_once=True,
            abandon=journal.fail_leased_runs,
        )

    @property
    def lease(self) -> str | None:
        return self.engine.lease

    @property
    def workers(self) -> Workers:
        return {self.kind: self._carry_out, PAUSE_EXPIRY: self._expire}

    def launch(self, session: Session, run_id: str, launch_number: int) -> None:
        self.engine.start(session, self.kind, f"{run_id}:{launch_number}")

    async def _expire(self, pause_id: str) -> None:
        await self._runner.database.write(expire_pause, pause_id, self)

    async def _carry_out(self, key: str) -> None:
        run_id, _, launch_number = key.partition(":")
        try:
            await self._runner.execute(run_id, int(launch_number))
        except SQLAlchemyError:
            if not self.lease:
                raise
            log.exception("Run %s has stopped, because its events can't be written", run_id)
            await self._fail(run_id)

    async def _fail(self, run_id: str) -> None:
        """No server takes up a command's run, so it is ended here as soon as that can be written."""
        problem = Problem(Code.UNAVAILABLE, "The run stopped, because its events could not be written.")
        with suppress(journal.Superseded):
            while True:
                with suppress(SQLAlchemyError):
                    await self._runner.database.write(journal.finish, journal.Claim(run_id), RunStatus.FAILED, problem)
                    return self._runner.feed.wake()
                await asyncio.sleep(RETRY_SECONDS)
