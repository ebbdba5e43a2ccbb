"""One request and its reply. That is a whole turn, or the part of one up to a pause or after it."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import NoReturn

from retinue.conversations.content import Content
from retinue.core import clock
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.runtime.records import with_descendants
from retinue.serving.admission import Host, check_message, count_request, give_words, no_files_now, send
from retinue.serving.callers import Caller, Unauthenticated
from retinue.serving.openai.history import ASK_FOR_INPUT, COME_BACK, History, put_bookmark, take_bookmark
from retinue.serving.openai.people import require_no_person_needed
from retinue.serving.openai.retries import warning_of_earlier_try, with_calls_made
from retinue.serving.openai.tables import Bookmark
from retinue.serving.own_turns import REVOKED, cancel, follow, get_turn, own_run, settle
from retinue.turns.public import PublicTurn, Waiting
from retinue.turns.turn import Piece

BROKE_OFF = "The answer broke off, and what was sent of it is void. Please ask again."
MAX_HELD = 24_000  # Characters, of the messages that come while one turn waits.


@dataclass
class Exchange:
    host: Host
    caller: Caller
    history: History
    turn: PublicTurn
    system_digest: str
    seen: int | None = None  # As a bookmark's. None if this request began the turn.
    held: list[int] = field(default_factory=list)  # As a bookmark's.
    left_out: int = 0  # The older messages of the history that the agent was not given.
    tokens: tuple[int, int] = field(default=(0, 0), init=False)  # In and out, once the turn has succeeded.
    _closed: bool = field(default=False, init=False)

    async def whole(self) -> str:
        self.turn = await settle(self.host.feed, self.caller, self.turn.run_id)
        text = _notice(self.turn.waiting) if self.turn.waiting else self.turn.answer or ""
        await self._conclude(text)
        return text

    async def pieces(self) -> AsyncIterator[str]:
        """Yield the text as it is written. What is said between tool calls gets a paragraph of its own.

        What has been sent can't be taken back. So when the model is asked again, the stream goes on only if the new
        answer begins with the same words, and otherwise ends with an error.
        """
        sent = ""
        gap = ""
        paragraph = ""  # What has been sent of the model's current message.
        to_repeat = ""  # The part of that which a new try has yet to write again.
        async for update in follow(self.host.feed, self.caller, self.turn.run_id, self.seen or 0):
            if isinstance(update, PublicTurn):
                self.turn = update
                break
            if isinstance(update, Piece):
                if not (update.text.startswith(to_repeat) or to_repeat.startswith(update.text)):
                    await self._break_off()
                new = update.text[len(to_repeat) :]
                to_repeat = to_repeat[len(update.text) :]
                if new:
                    yield gap + new
                    sent += gap + new
                    paragraph += new
                    gap = ""
            elif update.void:
                to_repeat = paragraph
            elif to_repeat.strip():
                await self._break_off()
            else:
                gap = "\n\n" if sent else ""
                paragraph = to_repeat = ""
        if to_repeat.strip() and (self.turn.waiting or self.turn.has_answer):
            await self._break_off()
        notice = ("\n\n" if sent else "") + _notice(self.turn.waiting) if self.turn.waiting else ""
        await self._conclude(sent + notice)
        if notice:
            yield notice

    async def close(self) -> None:
        """If the reply has not come to its end, as when the client has gone, stop the turn that it began."""
        if not self._closed:
            if self.seen is None:
                await self.host.database.write(cancel, self.caller, self.turn.run_id)
            await self._mark("", self.seen)

    async def _break_off(self) -> NoReturn:
        await self.close()
        await self._fail(BROKE_OFF)

    async def _fail(self, cause: str) -> NoReturn:
        told = await self.host.database.read(with_calls_made, self.caller, self.turn.run_id, cause)
        raise Refused(Problem(Code.UNAVAILABLE, told))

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
            await self._fail(turn.answer or "The answer was cancelled.")

    async def _mark(self, answer: str, seen: int | None = None, pause_id: str | None = None) -> None:
        self._closed = True
        keyring = self.host.database.keyring
        answered = self.history.answered(answer)
        fetched_after = self.history.notice_digest(keyring) if self.seen is not None else None
        bookmark = Bookmark(
            run_id=self.turn.run_id,
            digest=answered.digest(keyring, len(answered.said)),
            notice_digest=answered.notice_digest(keyring) if self.turn.waiting else fetched_after,
            system_digest=self.system_digest,
            seen=seen,
            pause_id=pause_id,
            held=self.held,
            created_at=clock.now(),
        )
        await self.host.database.write(put_bookmark, bookmark)


async def begin(host: Host, caller: Caller, history: History, metadata: Document | None) -> Exchange:
    if not history.names_person:
        await host.database.read(require_no_person_needed, caller.published)
    bookmark, known = await host.database.write(take_bookmark, history)
    try:
        last = await host.database.read(get_turn, caller, bookmark.run_id) if bookmark else None
        newest = len(history.said) - 1
        held = [index for index in bookmark.held if index != newest] if bookmark else []  # It may be sent again.
        if bookmark and last and bookmark.seen is not None:
            text = history.said[newest][1]
            if last.waiting and last.waiting.pause_id == bookmark.pause_id:
                if newest in history.files:
                    raise no_files_now()
                await host.database.write(give_words, caller, last.waiting.pause_id, text, host.launcher)
            else:
                await host.database.write(count_request, caller)
                if not history.may_end_in_input(was_open=bookmark.pause_id is not None):
                    held.append(newest)
                    _check_held(caller, history, held, last)
            return Exchange(host, caller, history, last, bookmark.system_digest, bookmark.seen, held)
        system_digest = host.database.keyring.digest(history.system)
        background, left_out = history.background(
            known, with_system=not bookmark or bookmark.system_digest != system_digest
        )
        if not bookmark and (warning := await host.database.read(warning_of_earlier_try, history)):
            background = f"{warning}\n\n{background}".strip()
        conversation_id = last.conversation_id if last else None
        earlier = [history.said[index][1] for index in held]
        turn = await send(
            host,
            caller,
            Content.of(history.text_at(newest)),
            conversation_id,
            earlier=earlier,
            background=background,
            files=history.files.get(newest, ()),
            earlier_files=history.earlier_files(known, held),
            metadata=metadata,
        )
        return Exchange(host, caller, history, turn, system_digest, held=held, left_out=left_out)
    except Refused:
        if bookmark:
            await host.database.write(put_bookmark, bookmark)
        raise


def _check_held(caller: Caller, history: History, held: list[int], turn: PublicTurn) -> None:
    """Refuse a message that could not join the next turn. The one that fetches an answer always has room."""
    check_message(caller, history.said[-1][1], has_files=held[-1] in history.files)
    if turn.waiting and sum(len(history.said[index][1]) for index in held) > MAX_HELD:
        cause = f"The answer has not come, and at most {MAX_HELD:,} characters can wait for the next turn."
        raise refusal(Code.LIMIT_EXCEEDED, f"{cause} This message was not kept.", "messages")


def _notice(waiting: Waiting) -> str:
    """The reference sets this history apart from any other with the same words, so the next message finds its turn."""
    return f"{waiting.text} {ASK_FOR_INPUT if waiting.for_caller else COME_BACK} (Reference {waiting.pause_id[-8:]})"


def _tokens(session: Session, caller: Caller, run_id: str) -> tuple[int, int]:
    runs = with_descendants(session, [own_run(session, caller, run_id)])
    return sum(run.input_tokens for run in runs), sum(run.output_tokens for run in runs)
