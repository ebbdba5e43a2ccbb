"""One request and its reply. That is a whole turn, or the part of one up to a pause or after it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from retinue.core import clock
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused
from retinue.runtime.tables import RunStatus
from retinue.serving.admission import Host, cancel, count_request, give_words, send
from retinue.serving.callers import Caller, Unauthenticated
from retinue.serving.openai.history import ASK_FOR_INPUT, History, put_bookmark, take_bookmark
from retinue.serving.openai.tables import Bookmark
from retinue.serving.turns import REVOKED, Break, Piece, Turn, Waiting, follow, get_turn, own_run, settle

_COME_BACK = "Send any message to see whether the answer has come."


@dataclass
class Exchange:
    host: Host
    caller: Caller
    history: History
    turn: Turn
    system_digest: str
    seen: int | None = None  # As a bookmark's. None if this request began the turn.
    tokens: tuple[int, int] = field(default=(0, 0), init=False)  # In and out, once the turn has succeeded.
    _closed: bool = field(default=False, init=False)

    async def whole(self) -> str:
        self.turn = await settle(self.host.feed, self.caller, self.turn.run_id)
        text = _notice(self.turn.waiting) if self.turn.waiting else self.turn.answer or ""
        await self._conclude(text)
        return text

    async def pieces(self) -> AsyncIterator[str]:
        """What has been sent can't be taken back, so a text that begins anew gets a new paragraph."""
        sent, gap = "", ""
        async for update in follow(self.host.feed, self.caller, self.turn.run_id, self.seen or 0):
            if isinstance(update, Turn):
                self.turn = update
                break
            if isinstance(update, Break):
                gap = "\n\n" if sent else ""
            if isinstance(update, Piece):
                yield gap + update.text
                sent, gap = sent + gap + update.text, ""
        notice = ("\n\n" if sent else "") + _notice(self.turn.waiting) if self.turn.waiting else ""
        await self._conclude(sent + notice)
        if notice:
            yield notice

    async def close(self) -> None:
        """If the client has gone before its reply ended, stop the turn that it began."""
        if not self._closed:
            if self.seen is None:
                await self.host.database.write(cancel, self.caller, self.turn.run_id)
            await self._mark("", self.seen)

    async def _conclude(self, text: str) -> None:
        turn = self.turn
        if waiting := turn.waiting:
            await self._mark(text, turn.sequence, waiting.pause_id if waiting.for_caller else None)
        elif turn.status is RunStatus.SUCCEEDED:
            await self._mark(text)
            self.tokens = await self.host.database.read(_tokens, self.caller, turn.run_id)
        elif turn.answer == REVOKED:
            self._closed = True
            raise Unauthenticated(Problem(Code.FORBIDDEN, REVOKED))
        else:
            await self._mark("")
            raise Refused(Problem(Code.UNAVAILABLE, turn.answer or "The answer was cancelled."))

    async def _mark(self, answer: str, seen: int | None = None, pause_id: str | None = None) -> None:
        self._closed = True
        bookmark = Bookmark(
            run_id=self.turn.run_id,
            digest=self.history.digest(self.host.database.keyring, len(self.history.said), answer),
            system_digest=self.system_digest,
            seen=seen,
            pause_id=pause_id,
            created_at=clock.now(),
        )
        await self.host.database.write(put_bookmark, bookmark)


async def begin(host: Host, caller: Caller, history: History) -> Exchange:
    bookmark, known = await host.database.write(take_bookmark, history) if len(history.said) > 1 else (None, 0)
    try:
        last = await host.database.read(get_turn, caller, bookmark.run_id) if bookmark else None
        if bookmark and last and bookmark.seen is not None:
            if last.waiting and last.waiting.pause_id == bookmark.pause_id:
                await host.database.write(give_words, caller, last.waiting.pause_id, history.said[-1][1], host.launcher)
            else:
                await host.database.write(count_request, caller)
            return Exchange(host, caller, history, last, bookmark.system_digest, bookmark.seen)
        system_digest = host.database.keyring.digest(history.system)
        background = history.background(known, with_system=not bookmark or bookmark.system_digest != system_digest)
        message = history.text_at(len(history.said) - 1)
        turn = await send(host, caller, message, last.conversation_id if last else None, background=background)
        return Exchange(host, caller, history, turn, system_digest)
    except Refused:
        if bookmark:
            await host.database.write(put_bookmark, bookmark)
        raise


def _notice(waiting: Waiting) -> str:
    return f"{waiting.text} {ASK_FOR_INPUT if waiting.for_caller else _COME_BACK}"


def _tokens(session: Session, caller: Caller, run_id: str) -> tuple[int, int]:
    run = own_run(session, caller, run_id)
    return run.input_tokens, run.output_tokens
