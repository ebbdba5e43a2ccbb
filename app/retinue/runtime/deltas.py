"""Passes a model's words on: to this process's followers at once, and to the database a few times a second.

The database has them only for followers in other processes, and for a run that another process ends. One transaction
stores the new text of all the process's runs.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context

from retinue.core.data.validation import storable
from retinue.core.db import Database
from retinue.core.problems import Outage
from retinue.runtime import journal
from retinue.runtime.live_text import LiveText, live_texts

# Words are gathered for this long, and longer in a busy process, since each piece that it sends has a cost.
BATCH_SECONDS = 0.05
MAX_BATCH_SECONDS = 0.25
PIECES_A_SECOND = 400
GRACE_SECONDS = 0.02  # The last words of an answer need no delta, since its message follows.
# On PostgreSQL a follower is often on another server. SQLite has one server, and only commands beside it.
STORE_SECONDS = 0.2
SQLITE_STORE_SECONDS = 0.5
MAX_SEQUENCE = 2**30  # Past this an answer is not streamed, so that the run's other events always have a number.

log = logging.getLogger(__name__)


class DeltaWriter:
    def __init__(self, database: Database, announce: Callable[[str], None]) -> None:
        """`announce` is called with a run's id when its live text has grown."""
        self._database = database
        self._announce = announce
        self._texts = live_texts(database)
        self._storer: asyncio.Task[None] | None = None

    @property
    def batch_seconds(self) -> float:
        return min(max(BATCH_SECONDS, len(self._texts) / PIECES_A_SECOND), MAX_BATCH_SECONDS)

    @asynccontextmanager
    async def writing(self, claim: journal.Claim) -> AsyncIterator[Callable[[str], None]]:
        """Yield what to call with each piece of one answer. An answer that comes all at once makes no delta."""
        loop = asyncio.get_running_loop()
        pending: list[str] = []
        text: LiveText | None = None
        timer: asyncio.TimerHandle | None = None
        opening: asyncio.Task[None] | None = None
        next_at = loop.time()

        def say(piece: str) -> None:
            nonlocal timer
            if piece:
                pending.append(piece)
                timer = timer or loop.call_later(max(next_at - loop.time(), GRACE_SECONDS), hand_out)

        def hand_out() -> None:
            nonlocal timer, opening, next_at
            if text is None:
                opening = asyncio.create_task(open_text())
                return
            timer = None
            next_at = loop.time() + self.batch_seconds
            self._add(text, pending)

        async def open_text() -> None:
            nonlocal text
            if text := await self._database.read(journal.begin_text, claim):
                self._texts[claim.run_id] = text
                hand_out()

        try:
            yield say
        except BaseException:
            if text:  # No message will follow with the last words.
                self._add(text, pending)
            raise
        finally:
            if timer:
                timer.cancel()
            if opening:
                opening.cancel()
            if text:
                await self._close(text)

    def _add(self, text: LiveText, pending: list[str]) -> None:
        if pending and text.end < MAX_SEQUENCE:
            text.add(storable("".join(pending)))
            self._announce(text.run_id)
            if self._storer is None or self._storer.done():
                # It works for all runs, so it takes over neither the span nor the patience of this one.
                self._storer = asyncio.create_task(self._keep_storing(), context=Context())
        pending.clear()

    async def _close(self, text: LiveText) -> None:
        """Store the rest, so that the run's next event has a higher number than any delta."""
        try:
            if text.stored < text.end:
                await self._database.write(journal.store_texts, [text], waits=True)
        finally:
            if self._texts.get(text.run_id) is text:
                del self._texts[text.run_id]

    async def _keep_storing(self) -> None:
        while unstored := [text for text in self._texts.values() if text.stored < text.end]:
            try:
                with suppress(Outage):
                    for text, sequence in await self._database.write(journal.store_texts, unstored, waits=False):
                        was_held_back = text.shown < text.end
                        text.stored = sequence
                        if was_held_back:
                            self._announce(text.run_id)
            except Exception:
                log.exception("Could not store the text that models are writing")
            await asyncio.sleep(SQLITE_STORE_SECONDS if self._database.is_sqlite else STORE_SECONDS)
