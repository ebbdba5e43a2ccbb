"""The one place that plugs the packages together."""

from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass

from sqlalchemy.exc import DatabaseError

from retinue.agents.bindings import bound_secrets
from retinue.agents.drafts import discard_all_drafts
from retinue.agents.followers import FOLLOWERS
from retinue.agents.lifecycle import Holder, create_general
from retinue.audit.chains import restart_chains
from retinue.audit.log import OWNERS, record
from retinue.auth import users
from retinue.auth.leavers import FAREWELLS
from retinue.catalog.mcp.pool import McpPool
from retinue.catalog.programs.syncing import sync_programs, watching_programs
from retinue.catalog.secrets.binders import BINDERS
from retinue.catalog.secrets.store import delete_all_secrets
from retinue.core.actor import Actor
from retinue.core.db import Database, Session
from retinue.core.instance_key import load_keyring, replace_keyring
from retinue.core.outages import outage_of
from retinue.core.problems import Code, refusal
from retinue.core.settings import Settings
from retinue.core.startup import held_open, startup_lock
from retinue.flows import identity_tables, state_tables, verifier_tables  # noqa: F401
from retinue.flows.handoff import check_notices
from retinue.flows.notices.delivery import delivering
from retinue.flows.notices.subscriptions import drop_subscriptions_of
from retinue.flows.users import route_footprint
from retinue.log.owners import AGENT_OWNERS
from retinue.operations.draining import Drain
from retinue.operations.upgrading import upgrade
from retinue.publishing.suites.store import suite_footprint
from retinue.publishing.suites.tester import Tester, testing
from retinue.resolver import extensions
from retinue.retention.sweep import LEFTOVERS, sweeping
from retinue.runtime.accept import Launcher
from retinue.runtime.attempt import Attempt
from retinue.runtime.extensions import ADMISSIONS, TOOL_FAMILIES
from retinue.runtime.feed import Feed
from retinue.runtime.leased import leased
from retinue.runtime.records import run_footprint
from retinue.runtime.runner import Runner
from retinue.runtime.steering import Flow
from retinue.serving.a2a import tables as a2a_tables  # noqa: F401
from retinue.serving.channels.endpoints import forget_all_credentials
from retinue.serving.channels.lifecycle import channel_footprint
from retinue.serving.channels.links import drop_links_of
from retinue.serving.channels.worker import serving_channels
from retinue.serving.heartbeats.following import (
    ScheduleFollower,
    check_manager,
    refuse_terminated,
    terminated,
    work_footprint,
)
from retinue.serving.heartbeats.leftovers import forget_cancelled_tasks
from retinue.serving.heartbeats.scheduler import scheduling
from retinue.serving.heartbeats.tools import task_tools
from retinue.serving.openai import tables as openai_tables  # noqa: F401
from retinue.serving.widget.keys import widget_footprint
from retinue.serving.widget.visitors import forget_visitors

AGENT_HOLDERS: tuple[Holder, ...] = (
    run_footprint,
    route_footprint,
    suite_footprint,
    channel_footprint,
    work_footprint,
    widget_footprint,
)
BINDERS.append(bound_secrets)
OWNERS.update(AGENT_OWNERS)
extensions.CHECKS.append(check_notices)
extensions.CHECKS.append(check_manager)
FOLLOWERS.append(ScheduleFollower())
extensions.HALTS.append(terminated)
ADMISSIONS.append(refuse_terminated)
TOOL_FAMILIES.append(task_tools)
FAREWELLS.extend([drop_subscriptions_of, drop_links_of])
LEFTOVERS.extend([forget_visitors, forget_cancelled_tasks])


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


@contextmanager
def _migrated(settings: Settings) -> Iterator[Database]:
    """The database, with the startup lock held."""
    database = Database(settings)
    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        with startup_lock(database):
            upgrade(database)
            yield database
    except BaseException as error:
        database.close()
        if isinstance(error, DatabaseError | OSError):
            cause = error.orig if isinstance(error, DatabaseError) else error
            if database.is_sqlite and (outage := outage_of(error)):
                cause = outage
            raise refusal(Code.UNAVAILABLE, f"Could not open {database.url}: {cause}") from error
        raise


@contextmanager
def open_database(settings: Settings) -> Iterator[Database]:
    """Migrated, with its key loaded. A new one gets its first admin and its default agent."""
    with ExitStack() as stack:
        with _migrated(settings) as database:
            with database.writing() as session:
                database.keyring = load_keyring(session)
                if users.first_admin(session) is None:
                    create_general(session, users.create_first_admin(session))
            stack.callback(database.close)
            stack.enter_context(held_open(database))
        yield database


def operator(session: Session) -> Actor:
    """Whoever can open the data folder acts as the first admin."""
    admin = users.first_admin(session)
    assert admin
    return users.as_actor(admin, "command line")


def reset_key(settings: Settings) -> tuple[int, int]:
    """Give up what a lost key sealed. Returns how many secrets and drafts that was."""
    with _migrated(settings) as database, database.writing() as session:
        database.keyring = replace_keyring(session)
        restart_chains(session)
        actor = operator(session)
        secrets, drafts = delete_all_secrets(session, actor), discard_all_drafts(session, actor)
        forget_all_credentials(session)
        record(session, actor, "key.reset", "instance", secrets=secrets, drafts=drafts)
    database.close()
    return secrets, drafts


async def _open_flow(attempt: Attempt) -> Flow:
    from retinue.flows.steering import open_flow  # It imports pydantic-ai, which is slow.

    return await open_flow(attempt)


@asynccontextmanager
async def as_server(database: Database, url: str | None, takes_runs: bool = True) -> AsyncIterator[Installation]:
    from retinue.runtime.durable import durable  # DBOS is slow to import, and commands don't need it.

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
