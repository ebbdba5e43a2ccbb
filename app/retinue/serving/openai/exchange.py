"""One request and its reply. That is a whole turn, or the part of one up to a pause or after it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from retinue.core import clock
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.core.validation import validate
from retinue.serving.admission import Host, Said, cancel, count_request, give_words, is_like_a_code, send
from retinue.serving.callers import Caller, Unauthenticated
from retinue.serving.openai.history import ASK_FOR_INPUT, History, put_bookmark, take_bookmark
from retinue.serving.openai.tables import Bookmark
from retinue.serving.turns import REVOKED, Break, Piece, Turn, Waiting, follow, get_turn, own_run, settle

_COME_BACK = "Send any message to see whether the answer has come. The agent reads it with your next one after that."
MAX_HELD = 24_000  # Characters, of the messages that come while one turn waits.


@dataclass
class Exchange:
    host: Host
    caller: Caller
    history: History
    turn: Turn
    system_digest: str
    seen: int | None = None  # As a bookmark's. None if this request began the turn.
    held: list[int] = field(default_factory=list)  # As a bookmark's.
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
        if self.seen is None and (turn.waiting or turn.has_answer):
            self.held = []  # They have joined this turn. After a failure they would join the next again.
        if waiting := turn.waiting:
            await self._mark(text, turn.sequence, waiting.pause_id if waiting.for_caller else None)
        elif turn.has_answer:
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
            held=self.held,
            created_at=clock.now(),
        )
        await self.host.database.write(put_bookmark, bookmark)


async def begin(host: Host, caller: Caller, history: History) -> Exchange:
    bookmark, known = await host.database.write(take_bookmark, history) if len(history.said) > 1 else (None, 0)
    try:
        last = await host.database.read(get_turn, caller, bookmark.run_id) if bookmark else None
        newest = len(history.said) - 1
        held = [index for index in bookmark.held if index != newest] if bookmark else []  # It may be sent again.
        if bookmark and last and bookmark.seen is not None:
            text = history.said[newest][1]
            if last.waiting and last.waiting.pause_id == bookmark.pause_id:
                await host.database.write(give_words, caller, last.waiting.pause_id, text, host.launcher)
            else:
                await host.database.write(count_request, caller)
                if not (bookmark.pause_id and is_like_a_code(text)):  # A secure input that came too late is not kept.
                    held.append(newest)
                    _check_held(history, held, last)
            return Exchange(host, caller, history, last, bookmark.system_digest, bookmark.seen, held)
        system_digest = host.database.keyring.digest(history.system)
        background = history.background(known, with_system=not bookmark or bookmark.system_digest != system_digest)
        conversation_id = last.conversation_id if last else None
        earlier = [history.said[index][1] for index in held]
        turn = await send(
            host, caller, history.text_at(newest), conversation_id, earlier=earlier, background=background
        )
        return Exchange(host, caller, history, turn, system_digest, held=held)
    except Refused:
        if bookmark:
            await host.database.write(put_bookmark, bookmark)
        raise


def _check_held(history: History, held: list[int], turn: Turn) -> None:
    """Refuse a message that could not join the next turn. The one that fetches an answer always has room."""
    validate(Said, {"message": history.said[-1][1]})
    if turn.waiting and sum(len(history.said[index][1]) for index in held) > MAX_HELD:
        cause = f"The answer has not come, and at most {MAX_HELD:,} characters can wait for the next turn."
        raise refusal(Code.LIMIT_EXCEEDED, f"{cause} This message was not kept.", "messages")


def _notice(waiting: Waiting) -> str:
    return f"{waiting.text} {ASK_FOR_INPUT if waiting.for_caller else _COME_BACK}"


def _tokens(session: Session, caller: Caller, run_id: str) -> tuple[int, int]:
    run = own_run(session, caller, run_id)
    return run.input_tokens, run.output_tokens
