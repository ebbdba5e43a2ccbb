"""What a server and a command each keep going while they run."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from retinue.catalog.mcp.pool import McpPool
from retinue.catalog.programs.syncing import sync_programs, watching_programs
from retinue.core.db import Database
from retinue.notices.delivery import delivering
from retinue.operations.draining import Drain
from retinue.operations.retention.sweep import sweeping
from retinue.publishing.suites.tester import Tester, testing
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.attempt.flow_interface import Flow
from retinue.runtime.feed import Feed
from retinue.runtime.start.accept import Launcher
from retinue.runtime.worker.leased import leased
from retinue.runtime.worker.runner import Runner
from retinue.serving.channels.worker import serving_channels
from retinue.work.scheduler import scheduling


@dataclass(frozen=True)
class Installation:
    """What pages, GraphQL and commands work with."""

    database: Database
    feed: Feed
    launcher: Launcher
    mcp: McpPool
    tester: Tester
    drain: Drain | None = None  # A command has none.

    @property
    def draining(self) -> bool:
        """The process has been told to stop, and should be sent no more requests."""
        return bool(self.drain and self.drain.has_begun)


async def _open_flow(attempt: Attempt) -> Flow:
    from retinue.flows.flow_run import open_flow  # It imports pydantic-ai, which is slow.

    return await open_flow(attempt)


@asynccontextmanager
async def as_server(database: Database, url: str | None, takes_runs: bool = True) -> AsyncIterator[Installation]:
    from retinue.runtime.worker.durable import durable  # DBOS is slow to import, and commands don't need it.

    async with (
        watching_programs(database),
        sweeping(database),
        delivering(database),
        McpPool(database) as mcp,
        Runner(database, mcp, _open_flow) as runner,
        durable(runner, url, takes_runs) as launcher,
        serving_channels(database, runner.feed, launcher),
        scheduling(database, launcher),
        testing(runner, launcher) as tester,
    ):
        yield Installation(database, runner.feed, launcher, mcp, tester, Drain(launcher, runner.feed, tester))


@asynccontextmanager
async def as_command(database: Database) -> AsyncIterator[Installation]:
    await sync_programs(database)
    async with (
        delivering(database),
        McpPool(database) as mcp,
        Runner(database, mcp, _open_flow) as runner,
        leased(runner) as launcher,
        testing(runner, launcher) as tester,
    ):
        yield Installation(database, runner.feed, launcher, mcp, tester)
