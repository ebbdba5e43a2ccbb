"""A conversation as its caller may see it: no tool, no model, no upstream error."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from sqlalchemy import case
from sqlmodel import col, select

from retinue.auth.credentials import require_key
from retinue.core.db import Session
from retinue.core.problems import Code, Refused, refusal
from retinue.runtime.events import Message, Retry, TextDelta
from retinue.runtime.feed import Feed
from retinue.runtime.pauses.pauses import open_pause_of
from retinue.runtime.records import TRANSCRIPT_TURNS, events_after
from retinue.runtime.snapshots import config_of
from retinue.runtime.start.accept import cancel_run
from retinue.runtime.tables import Event, PauseKind, Run, RunStatus
from retinue.serving.callers import Caller

FAILED = "The agent could not answer. Please try again later."
REVOKED = "The key has been revoked or has expired."
KEY_CHECK_SECONDS = 1
_WITH_STAFF = "A person will answer this. Please wait."
# The status that `turn_of` gives, for a query.
TURN_STATUS = case(
    ((col(Run.status) == RunStatus.FAILED) & col(Run.output).is_not(None), RunStatus.SUCCEEDED.value), else_=Run.status
)


@dataclass(frozen=True)
class Waiting:
    pause_id: str
    for_caller: bool  # A secure input. Any other pause is for staff.
    text: str
    expires_at: datetime


@dataclass(frozen=True)
class Turn:
    run_id: str
    conversation_id: str
    status: RunStatus
    message: str
    answer: str | None
    waiting: Waiting | None
    created_at: datetime
    sequence: int = 0  # Of its latest event.
    rating: str | None = None
    truncated: bool = False

    @property
    def has_ended(self) -> bool:
        return self.status in (RunStatus.SUCCEEDED, RunStatus.FAILED, RunStatus.CANCELLED)

    @property
    def has_answer(self) -> bool:
        """A turn that was cancelled has one if staff had answered before."""
        return self.status is RunStatus.SUCCEEDED or (self.status is RunStatus.CANCELLED and bool(self.answer))


@dataclass(frozen=True)
class Piece:
    """More of the text."""

    text: str


@dataclass(frozen=True)
class Break:
    """The text begins anew. What came before was void, or else was said on the way to the answer."""

    void: bool


Update = Piece | Break | Turn


def own_run(session: Session, caller: Caller, run_id: str) -> Run:
    run = session.exec(select(Run).where(Run.id == run_id)).first()
    if not run or run.parent_id or (run.user_id, run.agent_key) != (caller.id, caller.published.agent.key):
        raise refusal(Code.NOT_FOUND, "There is no such turn.")
    return run


def get_turn(session: Session, caller: Caller, run_id: str) -> Turn:
    return turn_of(session, own_run(session, caller, run_id))


def list_turns(session: Session, caller: Caller, conversation_id: str) -> list[Turn]:
    """The latest, oldest first. Another's conversation has none."""
    query = select(Run).filter_by(
        conversation_id=conversation_id, user_id=caller.id, agent_key=caller.published.agent.key, parent_id=None
    )
    runs = session.exec(query.order_by(col(Run.number).desc()).limit(TRANSCRIPT_TURNS)).all()
    return [turn_of(session, run) for run in reversed(runs)]


def turn_of(session: Session, run: Run) -> Turn:
    """A run that failed after staff had answered has their words as its output. For its caller that is an answer."""
    waiting = None
    if pause := open_pause_of(session, run):
        theirs = pause.kind == PauseKind.SECURE_INPUT
        waiting = Waiting(pause.id, theirs, pause.reason if theirs else _WITH_STAFF, pause.expires_at)
    status = RunStatus(run.status)
    if status is RunStatus.FAILED and run.output:
        status = RunStatus.SUCCEEDED
    answer = FAILED if status is RunStatus.FAILED else run.output
    return Turn(
        run_id=run.id,
        conversation_id=run.conversation_id,
        status=status,
        message=run.message,
        answer=answer,
        waiting=waiting,
        created_at=run.created_at,
        sequence=run.last_sequence,
        rating=run.rating,
        truncated=run.truncated and status is RunStatus.SUCCEEDED,
    )


async def follow(feed: Feed, caller: Caller, run_id: str, after: int = 0) -> AsyncIterator[Update]:
    """The turn since that `sequence`: text as it is written, the turn whenever it waits, and last the ended turn.

    When it has succeeded, the pieces since the last break add up to its answer, but for white space at the ends. Under
    an output filter that is the only text. Once the caller's key is revoked, the run is cancelled and the turn fails.
    """
    # What has been sent since the last break, and whether it is a whole message.
    text = ""
    whole = False
    announced = None

    def reach(target: str) -> list[Update]:
        goes_on = target.startswith(text) and not whole
        if not (goes_on or whole) and target and target.strip() == text.strip():
            return []  # A harness's answer is what it printed, trimmed.
        rest = target.removeprefix(text) if goes_on else target
        return [*([] if goes_on else [Break(void=not whole)]), *([Piece(rest)] if rest else [])]

    while True:
        turn, events, revoked = await feed.look(_look, caller, run_id, after)
        if revoked:
            await feed.database.write(cancel_run, caller.actor, run_id)
            yield replace(turn, status=RunStatus.FAILED, answer=REVOKED, waiting=None)
            return
        for event in events:
            if event.kind == Retry.kind and not whole:
                target = ""
            elif event.kind == TextDelta.kind:
                target = ("" if whole else text) + event.data["text"]
            elif event.kind == Message.kind and event.data["text"] and not _is_abandoned(event, turn):
                target = event.data["text"]
            else:
                continue
            for update in reach(target):
                yield update
            text = target
            whole = event.kind == Message.kind
        if turn.has_ended:
            break
        if turn.waiting and turn.waiting.pause_id != announced:
            announced = turn.waiting.pause_id
            yield turn
        await _news(feed, run_id, after := turn.sequence)
    if turn.has_answer and (turn.answer or "").strip() != text.strip():
        for update in reach(turn.answer or ""):
            yield update
    yield turn


def _is_abandoned(message: Event, turn: Turn) -> bool:
    """Whether it is what a run had begun to write when it ended, and the staff's words take its place."""
    return turn.has_answer and not turn.truncated and message.data["partial"] and not message.data["output_tokens"]


def _look(session: Session, caller: Caller, run_id: str, after: int) -> tuple[Turn, list[Event], bool]:
    """The turn, those of the events that led to it which may be shown, and whether the key is revoked."""
    run = own_run(session, caller, run_id)
    turn = turn_of(session, run)
    filters = config_of(session, run).publish.output_filter.patterns
    events = [] if filters else [e for e in events_after(session, run_id, after) if e.sequence <= turn.sequence]
    try:
        if caller.key_id:
            require_key(session, caller.key_id)
    except Refused:
        return turn, [], True
    return turn, events, False


async def _news(feed: Feed, run_id: str, after: int) -> None:
    """Returns early too, since a revocation is no event of the run."""
    with suppress(TimeoutError):
        async with asyncio.timeout(KEY_CHECK_SECONDS):
            await feed.until(run_id, lambda progress: progress.sequence > after, for_client=True)


async def settle(feed: Feed, caller: Caller, run_id: str) -> Turn:
    """The turn once it waits or has ended."""
    return await anext(update async for update in follow(feed, caller, run_id) if isinstance(update, Turn))
