"""Runs on DBOS, which queues them and hands them to another server when theirs dies.

A workflow gets only the run's id and returns nothing. What a replay needs is in our journal, written in the
same transaction as the events, so DBOS's tables never hold a prompt, an answer or a secret.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import cast

from dbos import DBOS, DBOSClient
from sqlalchemy import update
from sqlalchemy.exc import DBAPIError
from sqlmodel import col, select

from retinue.core.db import Session
from retinue.core.db.startup import startup_lock
from retinue.core.repeating import repeating
from retinue.runtime.pauses.pauses import expire_pause, overdue_pauses
from retinue.runtime.presence import HEARTBEAT_SECONDS, bury, dead_processes, living_processes, present
from retinue.runtime.tables import Run, RunStatus
from retinue.runtime.worker.runner import Runner

APPLICATION = "retinue"
QUEUE = "runs"
WORKFLOW = "run"
# DBOS recovers only workflows of its own version. Ours keep no state there, so it never has to change.
WORKFLOW_VERSION = "1"
SWEEP_SECONDS = 2
# A process is woken for the runs that it accepts itself. This is how soon it finds those of others.
POLL_SECONDS = {"sqlite": 1, "postgresql": 0.25}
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

    def __init__(self, runner: Runner, engine: DBOS, takes_runs: bool) -> None:
        self.executing: set[asyncio.Task[None]] = set()
        self._database = runner.database
        self._runner = runner
        self._engine = engine
        self._takes_runs = takes_runs
        self._client = DBOSClient(
            system_database_engine=runner.database.engine, application_name=APPLICATION, lazy=True
        )
        self._patient_until = 0.0

    def launch(self, session: Session, run_id: str, launch_number: int) -> None:
        self._client.enqueue_in_transaction(
            session.connection(),
            {
                "queue_name": QUEUE,
                "workflow_name": WORKFLOW,
                "workflow_id": f"{run_id}:{launch_number}",
                "app_version": WORKFLOW_VERSION,
            },
            run_id,
            launch_number,
        )
        session.after_commit.append(self._wake)

    async def execute(self, run_id: str, launch_number: int) -> None:
        task = cast("asyncio.Task[None]", asyncio.current_task())
        self.executing.add(task)
        try:
            await self._runner.execute(run_id, launch_number)
        finally:
            self.executing.discard(task)
            if self._database.settings.max_runs:  # DBOS counts the place as free a moment after this returns.
                asyncio.get_running_loop().call_later(0.05, self._wake)

    def stop_taking(self) -> None:
        """DBOS can't pause a queue in one process, so its pollers are ended. Runs can still be queued for others."""
        self._takes_runs = False
        for stop in self._engine.background_thread_stop_events:
            stop.set()

    async def let_go(self) -> int:
        """Unfinished runs stay in the database, and another process takes them up. Returns how many."""
        for task in (tasks := list(self.executing)):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        return len(tasks)

    async def sweep(self) -> None:
        try:
            await asyncio.to_thread(self._sweep)
        except DBAPIError:
            # While the database was away nobody's heartbeat reached it, so silence proves nothing for a while.
            self._patient_until = time.monotonic() + 2 * HEARTBEAT_SECONDS
            raise
        if self._takes_runs:
            await self._runner.extractor.sweep()

    def _wake(self) -> None:
        if self._takes_runs:
            DBOS.wake_queue(QUEUE)

    def _sweep(self) -> None:
        """Expire pauses, take over from dead processes, restart what lost its workflow, and delete ended ones."""
        database = self._database
        # Runs are read before workflows, and those before processes: each exists before the one that names it.
        with database.reading() as session:
            waiting = session.exec(select(Run.id, Run.launch_number).where(*_NEEDS_WORKFLOW)).all()
            overdue = overdue_pauses(session)
        for pause_id in overdue:
            with database.writing() as session:
                expire_pause(session, pause_id, self)
        workflows = DBOS.list_workflows(name=WORKFLOW, load_input=False, load_output=False)
        if database.is_sqlite or time.monotonic() >= self._patient_until:
            self._take_over({str(w.executor_id) for w in workflows if w.status == "PENDING"})
        open_workflows = {workflow.workflow_id for workflow in workflows if workflow.status in _OPEN}
        for run_id, launch_number in waiting:
            if f"{run_id}:{launch_number}" not in open_workflows:
                with database.writing() as session:
                    self._relaunch(session, run_id, launch_number)
        if ended := [workflow.workflow_id for workflow in workflows if workflow.status in _ENDED]:
            DBOS.delete_workflows(ended)

    def _take_over(self, executors: set[str]) -> None:
        with self._database.reading() as session:
            living = {process.id for process in living_processes(session)}
            dead = dead_processes(session)
        if orphaning := executors - living:
            DBOS.recover_workflows(sorted(orphaning))
            self._wake()
        for process_id in dead:
            with self._database.writing() as session:
                bury(session, process_id)

    def _relaunch(self, session: Session, run_id: str, launch_number: int) -> None:
        unchanged = (col(Run.id) == run_id, col(Run.launch_number) == launch_number, *_NEEDS_WORKFLOW)
        if session.run(update(Run).where(*unchanged).values(launch_number=launch_number + 1)).rowcount:
            self.launch(session, run_id, launch_number + 1)


@asynccontextmanager
async def durable(runner: Runner, url: str | None, takes_runs: bool = True) -> AsyncIterator[DurableLauncher]:
    """DBOS is one instance a process, so this can be entered only once at a time."""
    database = runner.database

    @DBOS.workflow(name=WORKFLOW)
    async def run_workflow(run_id: str, launch_number: int) -> None:
        await launcher.execute(run_id, launch_number)

    async with present(database, url) as process_id, runner.working(process_id):
        engine = DBOS(
            config={
                "name": APPLICATION,
                "system_database_url": database.url.render_as_string(hide_password=False),
                "application_version": WORKFLOW_VERSION,
                "executor_id": process_id,
                "log_level": "WARNING",
            }
        )
        launcher = DurableLauncher(runner, engine, takes_runs)
        if not takes_runs:
            DBOS.listen_queues([])
        # On this thread, so that workflows run on this event loop.
        with startup_lock(database):
            DBOS.launch()
        try:
            if takes_runs:
                await DBOS.register_queue_async(
                    QUEUE,
                    worker_concurrency=database.settings.max_runs,
                    polling_interval_sec=POLL_SECONDS[database.url.get_backend_name()],
                    on_conflict="always_update",
                )
            await launcher.sweep()
            async with repeating(SWEEP_SECONDS, launcher.sweep):
                yield launcher
        finally:
            launcher.stop_taking()
            await launcher.let_go()
            DBOS.destroy(destroy_registry=True)
            # DBOS had made its own thread pool the loop's, and has now shut that down.
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor())
