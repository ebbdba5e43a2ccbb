"""When a server or a worker stops. The first signal drains it, and a second cuts that short."""

import asyncio
import logging
from contextlib import suppress

from sqlalchemy.exc import DBAPIError

from retinue.core.db import Database
from retinue.core.db.startup import known_version
from retinue.core.problems import Refused
from retinue.core.repeating import repeating
from retinue.core.wording import counted
from retinue.jobs.presence import HEARTBEAT_SECONDS
from retinue.wiring import Installation

log = logging.getLogger(__name__)


class Stop:
    def __init__(self) -> None:
        self.is_outdated = False
        self._asked = asyncio.Event()
        self._hurry = asyncio.Event()

    def signal(self) -> None:
        """For a signal's handler, which runs on the loop's thread but does not wake it."""
        (self._hurry if self._asked.is_set() else self._asked).set()
        with suppress(RuntimeError):  # No loop runs.
            asyncio.get_running_loop().call_soon_threadsafe(lambda: None)

    async def wait_and_drain(self, installation: Installation) -> None:
        database = installation.database
        drain = installation.drain
        assert drain
        async with repeating(HEARTBEAT_SECONDS, lambda: self._check_version(database)):
            await self._asked.wait()
        if (runs := drain.runs_under_way) and not self._hurry.is_set():
            seconds = database.settings.drain_seconds
            _say(f"Stopping. Waiting up to {seconds:g} s for {counted(runs, 'run')}. Press Ctrl+C again to stop now.")
        if left := await drain.run(self._hurry):
            _say(f"Left {counted(left, 'run')} for the next server or worker.")

    async def _check_version(self, database: Database) -> None:
        """One that was cut off for long enough to be taken for dead may come back to an upgraded database."""
        try:
            with suppress(DBAPIError):
                await asyncio.to_thread(known_version, database)
        except Refused as refused:
            log.error("Stopping. %s", refused)
            self.is_outdated = True
            self._asked.set()
            self._hurry.set()


def _say(text: str) -> None:
    with suppress(OSError):  # Ctrl+C also ends whatever the output is piped to.
        print(text, flush=True)
