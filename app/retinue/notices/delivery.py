"""Who sends notices, and when: the process that queued them at once, and any process's sweep for the rest."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sqlmodel import col, select

from retinue.core import clock
from retinue.core.db import Database, Session
from retinue.core.db.waking import Waker
from retinue.core.net.delivery import SECONDS
from retinue.core.problems import Outage
from retinue.notices.attempts import attempt, claim
from retinue.notices.tables import Notice

SWEEP_SECONDS = 5
MAX_AT_ONCE = 16

log = logging.getLogger(__name__)
WAKER = Waker()


@asynccontextmanager
async def delivering(database: Database) -> AsyncIterator[None]:
    """Before it ends, what this process queued has had its first try, since a command may be the only process."""
    woken = asyncio.Event()
    is_ending = False
    is_queued = False

    def note() -> None:
        nonlocal is_queued
        is_queued = True
        woken.set()

    async def work() -> None:
        nonlocal is_queued
        while is_queued or not is_ending:
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), SWEEP_SECONDS)
            if is_ending and not is_queued:
                return
            woken.clear()
            is_queued = False
            try:
                with suppress(Outage):  # It is logged where it is met.
                    await deliver_due(database)
            except Exception:
                log.exception("Notices could not be delivered, and will be tried again")

    worker = asyncio.create_task(work())
    try:
        with WAKER.calling(database, note):
            yield
    finally:
        await asyncio.sleep(0)  # A wake may be on its way.
        is_ending = True
        woken.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(worker, SECONDS + 5)


async def deliver_due(database: Database) -> None:
    """In order for each recipient, and recipients side by side."""
    turns = asyncio.Semaphore(MAX_AT_ONCE)

    async def deliver(numbers: list[int]) -> None:
        async with turns:
            for number in numbers:
                notice = await database.write(claim, number)
                if notice is None or (await attempt(database, notice)).due_at:
                    return  # Another process is at this recipient, or it is down. The next sweep goes on.

    await asyncio.gather(*map(deliver, await database.read(_due)))


def _due(session: Session) -> list[list[int]]:
    now = clock.now()
    by_recipient = defaultdict(list)
    held = select(Notice.recipient_id).where(col(Notice.held_until) > now)
    due = select(Notice.recipient_id, Notice.number).where(col(Notice.due_at) <= now)
    for recipient_id, number in session.exec(due.where(col(Notice.recipient_id).not_in(held)).order_by("number")):
        by_recipient[recipient_id].append(number)
    return list(by_recipient.values())
