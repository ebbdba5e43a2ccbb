"""The jobs of a server. DBOS queues them, gives each to one server, and hands it to another when that one dies.

Each kind has a queue, and each start of a job is a workflow. The workflow's id holds the job's kind and key. It has no
arguments, steps or result, so DBOS's tables hold only ids, and the sweep can fill them again from ours.
"""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial

from dbos import DBOS, DBOSClient, DBOSConfig, EnqueueOptions, WorkflowStatus
from dbos import error as dbos_errors
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.exc import DBAPIError

from retinue.core.db import Database, Session
from retinue.core.db.startup import startup_lock
from retinue.core.repeating import repeating
from retinue.jobs.engine import Beside, Engine
from retinue.jobs.kinds import JobKind, Workers, due_jobs
from retinue.jobs.presence import HEARTBEAT_SECONDS, dead_processes, living_processes

APPLICATION = "retinue"
WORKFLOW = "job"
# DBOS recovers only workflows of its own version. Ours keep no state there, so it never has to change.
WORKFLOW_VERSION = "1"
SWEEP_SECONDS = 1
# Of each kind in one sweep, so that a server that starts with thousands overdue still answers requests.
MAX_QUEUED = 100
# A process is woken for the jobs that it starts, and by its sweep for those of others. So DBOS need hardly poll,
# except where a person waits for an answer that a server has left to the workers.
POLL_SECONDS = 60
EAGER_POLL_SECONDS = 0.25

_WORKFLOW_OF_0_1_0 = "run"  # Any that an upgrade finds are deleted, and their runs are queued again.
_OPEN = ("ENQUEUED", "PENDING")


class DurableEngine(Engine):
    def __init__(self, database: Database, asks_models: bool = True) -> None:
        super().__init__(database)
        self._asks_models = asks_models
        self._client = DBOSClient(system_database_engine=database.engine, application_name=APPLICATION, lazy=True)
        self._kinds: dict[str, JobKind] = {}
        self._is_stopping = False
        self._may_have_workflows = True
        self._patient_until = 0.0

    @property
    def lease(self) -> None:
        return None

    def start(self, session: Session, kind: JobKind, key: str) -> None:
        options: EnqueueOptions = {
            "queue_name": kind.name,
            "workflow_name": WORKFLOW,
            "workflow_id": f"{kind.name}/{key}/{secrets.token_hex(6)}",
            "app_version": WORKFLOW_VERSION,
        }
        if kind.starts_once:
            options["deduplication_id"] = key
        else:
            options["queue_partition_key"] = key
        self._client.enqueue_in_transaction(session.connection(), options)
        session.after_commit.append(partial(self._wake, kind))

    def stop_asking_models(self) -> None:
        """Leave the jobs that ask models to other servers from now on. Those that are under way go on."""
        self._asks_models = False

    @asynccontextmanager
    async def working(self, workers: Workers, beside: Beside, url: str | None) -> AsyncIterator[None]:
        """DBOS is one instance a process, so this can be entered only once at a time."""
        self._kinds = {kind.name: kind for kind in workers}

        @DBOS.workflow(name=WORKFLOW)
        async def job() -> None:
            await self._execute(str(DBOS.workflow_id))

        async with self._present(workers, beside, url):
            DBOS(config=self._config())
            taken = [kind for kind in workers if self._takes(kind)]
            DBOS.listen_queues([kind.name for kind in taken])
            # On this thread, so that workflows run on this event loop.
            with startup_lock(self.database):
                DBOS.launch()
            try:
                await asyncio.to_thread(self._register, taken)
                async with self._taking_starts():
                    await self.sweep()
                    async with repeating(SWEEP_SECONDS, self.sweep):
                        yield
            finally:
                self._is_stopping = True
                await self.let_go()
                DBOS.destroy(destroy_registry=True)
                # DBOS had made its own thread pool the loop's, and has now shut that down.
                self._loop.set_default_executor(ThreadPoolExecutor())

    def _config(self) -> DBOSConfig:
        return {
            "name": APPLICATION,
            "system_database_url": self.database.url.render_as_string(hide_password=False),
            "application_version": WORKFLOW_VERSION,
            "executor_id": self.process_id,
            "log_level": "WARNING",
            "db_engine_kwargs": {
                "pool_pre_ping": not self.database.is_sqlite,
                "pool_events": [(partial(_commit_without_waiting, self.database.is_sqlite), "connect")],
            },
        }

    def _register(self, kinds: list[JobKind]) -> None:
        for kind in kinds:
            is_eager = kind.starts_once and not self.database.is_sqlite
            DBOS.register_queue(
                kind.name,
                worker_concurrency=kind.at_once,
                partition_concurrency=None if kind.starts_once else 1,
                polling_interval_sec=EAGER_POLL_SECONDS if is_eager else POLL_SECONDS,
                on_conflict="always_update",
            )

    def _takes(self, kind: JobKind) -> bool:
        return not self._is_stopping and (self._asks_models or not kind.asks_models)

    def _wake(self, kind: JobKind) -> None:
        if self._takes(kind):
            DBOS.wake_queue(kind.name)

    async def _execute(self, workflow_id: str) -> None:
        """DBOS can't pause a queue in one process. A job that this one no longer takes stays due for the others."""
        name, key = _job_of(workflow_id)
        kind = self._kinds[name]
        try:
            if self._takes(kind):
                await self._spawn(kind, self._carry_out(kind, key))
        finally:
            self._may_have_workflows = True
        # Another job may wait for this key or this place, which DBOS counts as free a moment after this returns.
        if not kind.starts_once or (kind.at_once and 2 * (self.count_under_way(kind) + 1) > kind.at_once):
            self._loop.call_later(0.05, self._wake, kind)

    async def sweep(self) -> None:
        """Take over from dead processes, queue the jobs that are due and have no workflow, and delete ended ones."""
        try:
            await asyncio.to_thread(self._sweep)
        except DBAPIError:
            # While the database was away nobody's heartbeat reached it, so silence proves nothing for a while.
            self._patient_until = time.monotonic() + 2 * HEARTBEAT_SECONDS
            raise

    def _sweep(self) -> None:
        trusts_silence = self.database.is_sqlite or time.monotonic() >= self._patient_until
        # Jobs are read before workflows, and those before the living: each exists before the one that names it.
        with self.database.reading() as session:
            dead = dead_processes(session) if trusts_silence else []
            due = self._available(session, due_jobs(session, tuple(self._workers)))
        for process_id in dead:
            with self.database.writing() as session:
                self._bury(session, process_id)
        if not (due or dead or self._may_have_workflows):
            return
        self._may_have_workflows = False
        workflows = DBOS.list_workflows(name=[WORKFLOW, _WORKFLOW_OF_0_1_0], load_input=False, load_output=False)
        self._may_have_workflows |= bool(workflows)
        opened = [workflow for workflow in workflows if _is_open(workflow)]
        if trusts_silence:
            self._take_over(opened)
        self._queue_missing(due, opened)
        for name in {workflow.queue_name for workflow in opened if workflow.status == "ENQUEUED"} & self._kinds.keys():
            self._wake(self._kinds[str(name)])
        if ended := [workflow.workflow_id for workflow in workflows if not _is_open(workflow)]:
            DBOS.delete_workflows(ended)

    def _take_over(self, opened: list[WorkflowStatus]) -> None:
        if not (executors := {str(workflow.executor_id) for workflow in opened if workflow.status == "PENDING"}):
            return
        with self.database.reading() as session:
            executors -= {process.id for process in living_processes(session)}
        if executors:
            DBOS.recover_workflows(sorted(executors))
            for kind in self._workers:
                self._wake(kind)

    def _queue_missing(self, due: list[tuple[JobKind, str]], opened: list[WorkflowStatus]) -> None:
        queued = {_job_of(workflow.workflow_id) for workflow in opened}
        added: Counter[JobKind] = Counter()
        for kind, key in due:
            if self._takes(kind) and (kind.name, key) not in queued and added[kind] < MAX_QUEUED:
                added[kind] += 1
                # Another server's sweep may have come first.
                with suppress(dbos_errors.DBOSQueueDeduplicatedError), self.database.writing() as session:
                    self.start(session, kind, key)


def _commit_without_waiting(is_sqlite: bool, connection: DBAPIConnection, _: object) -> None:
    """DBOS's own commits needn't wait for the disk.

    One that is lost only has a job queued again, and the job's first write takes all earlier ones to the disk.
    """
    connection.cursor().execute("PRAGMA synchronous=NORMAL" if is_sqlite else "SET synchronous_commit = off")
    connection.commit()


def _is_open(workflow: WorkflowStatus) -> bool:
    return workflow.name == WORKFLOW and workflow.status in _OPEN


def _job_of(workflow_id: str) -> tuple[str, str]:
    """Return the name of the job's kind, and its key."""
    name, _, rest = workflow_id.partition("/")
    return name, rest.rpartition("/")[0]
