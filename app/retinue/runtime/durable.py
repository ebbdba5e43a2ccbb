"""Runs on DBOS, which queues them and hands them to another server when theirs dies.

A workflow gets only the run's id and returns nothing. What a replay needs is in our journal, written in the
same transaction as the events, so DBOS's tables never hold a prompt, an answer or a secret.
"""

import asyncio
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import cast

from dbos import DBOS, DBOSClient
from sqlalchemy import update
from sqlmodel import col, select

from retinue.core.db import Session
from retinue.core.startup import startup_lock
from retinue.runtime.pauses import expire_pause, overdue_pauses
from retinue.runtime.presence import bury, dead_processes, living_processes, present, repeating
from retinue.runtime.runner import Runner
from retinue.runtime.tables import Run, RunStatus

APPLICATION = "retinue"
QUEUE = "runs"
WORKFLOW = "run"
# DBOS recovers only workflows of its own version. Ours keep no state there, so it never has to change.
WORKFLOW_VERSION = "1"
SWEEP_SECONDS = 2
_OPEN = ["ENQUEUED", "PENDING"]
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
# A child runs in its root's workflow, and a paused run has none.
_NEEDS_WORKFLOW = (
    col(Run.finished_at).is_(None),
    col(Run.lease).is_(None),
    col(Run.parent_id).is_(None),
    col(Run.status) != RunStatus.PAUSED,
)


class DurableLauncher:
    lease = None

    def __init__(self, runner: Runner, client: DBOSClient) -> None:
        self._database, self._client, self._extractor = runner.database, client, runner.extractor

    def launch(self, session: Session, run_id: str, stretch: int) -> None:
        self._client.enqueue_in_transaction(
            session.connection(),
            {
                "queue_name": QUEUE,
                "workflow_name": WORKFLOW,
                "workflow_id": f"{run_id}:{stretch}",
                "app_version": WORKFLOW_VERSION,
            },
            run_id,
            stretch,
        )
        session.after_commit.append(lambda: DBOS.wake_queue(QUEUE))

    async def sweep(self) -> None:
        await asyncio.to_thread(self._sweep)
        await self._extractor.sweep()

    def _sweep(self) -> None:
        """Expire pauses, take over from dead processes, restart what lost its workflow, and delete ended ones."""
        database = self._database
        # Runs are read before workflows, and those before processes: each exists before the one that names it.
        with database.reading() as session:
            waiting = session.exec(select(Run.id, Run.stretch).where(*_NEEDS_WORKFLOW)).all()
            overdue = overdue_pauses(session)
        for pause_id in overdue:
            with database.writing() as session:
                expire_pause(session, pause_id, self)
        workflows = DBOS.list_workflows(name=WORKFLOW, load_input=False, load_output=False)
        with database.reading() as session:
            living, dead = {process.id for process in living_processes(session)}, dead_processes(session)
        if orphaning := {str(w.executor_id) for w in workflows if w.status == "PENDING"} - living:
            DBOS.recover_workflows(sorted(orphaning))
            DBOS.wake_queue(QUEUE)
        for process_id in dead:
            with database.writing() as session:
                bury(session, process_id)
        open_workflows = {workflow.workflow_id for workflow in workflows if workflow.status in _OPEN}
        for run_id, stretch in waiting:
            if f"{run_id}:{stretch}" not in open_workflows:
                with database.writing() as session:
                    self._relaunch(session, run_id, stretch)
        if ended := [workflow.workflow_id for workflow in workflows if workflow.status in _ENDED]:
            DBOS.delete_workflows(ended)

    def _relaunch(self, session: Session, run_id: str, stretch: int) -> None:
        unchanged = (col(Run.id) == run_id, col(Run.stretch) == stretch, *_NEEDS_WORKFLOW)
        if session.run(update(Run).where(*unchanged).values(stretch=stretch + 1)).rowcount:
            self.launch(session, run_id, stretch + 1)


@asynccontextmanager
async def durable(runner: Runner, url: str | None) -> AsyncIterator[DurableLauncher]:
    """DBOS is one instance a process, so this can be entered only once at a time."""
    database = runner.database
    database_url = database.url.render_as_string(hide_password=False)
    executing: set[asyncio.Task[None]] = set()

    @DBOS.workflow(name=WORKFLOW)
    async def run_workflow(run_id: str, stretch: int) -> None:
        task = cast("asyncio.Task[None]", asyncio.current_task())
        executing.add(task)
        try:
            await runner.execute(run_id, stretch)
        finally:
            executing.discard(task)

    async with present(database, url) as process_id, runner.working(process_id):
        DBOS(
            config={
                "name": APPLICATION,
                "system_database_url": database_url,
                "application_version": WORKFLOW_VERSION,
                "executor_id": process_id,
                "log_level": "WARNING",
            }
        )
        # On this thread, so that workflows run on this event loop.
        with startup_lock(database):
            DBOS.launch()
        await DBOS.register_queue_async(QUEUE)
        client = DBOSClient(system_database_engine=database.engine, application_name=APPLICATION, lazy=True)
        launcher = DurableLauncher(runner, client)
        try:
            await launcher.sweep()
            async with repeating(SWEEP_SECONDS, launcher.sweep):
                yield launcher
        finally:
            # Unfinished runs stay in the database, and the next server takes them up.
            for task in executing:
                task.cancel()
            await asyncio.gather(*executing, return_exceptions=True)
            DBOS.destroy(destroy_registry=True)
            # DBOS had made its own thread pool the loop's, and has now shut that down.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
