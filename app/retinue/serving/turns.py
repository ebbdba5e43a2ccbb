"""A conversation as its caller may see it: no tool, no model, no upstream error."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import datetime

from sqlmodel import col, select

from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.runtime.events import Message, Paused, Retry, TextDelta
from retinue.runtime.feed import Feed
from retinue.runtime.pauses import open_pause_of
from retinue.runtime.records import TRANSCRIPT_TURNS
from retinue.runtime.tables import PauseKind, Run, RunStatus
from retinue.serving.callers import Caller

FAILED = "The agent could not answer. Please try again later."
_WITH_STAFF = "A person will answer this. Please wait."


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
    waiting = None
    if pause := open_pause_of(session, run):
        theirs = pause.kind == PauseKind.SECURE_INPUT
        waiting = Waiting(pause.id, theirs, pause.reason if theirs else _WITH_STAFF, pause.expires_at)
    answer = FAILED if run.status == RunStatus.FAILED else run.output
    return Turn(run.id, run.conversation_id, RunStatus(run.status), run.message, answer, waiting, run.created_at)


async def follow(feed: Feed, caller: Caller, run_id: str) -> AsyncIterator[Update]:
    """The turn from its start: text as it is written, the turn whenever it waits, and last the ended turn.

    When it has succeeded, the pieces since the last break add up to its answer. Under an output filter that is the
    only text.
    """
    run = await feed.database.read(own_run, caller, run_id)
    streams = not run.snapshot["config"].get("publish", {}).get("output_filter", {}).get("patterns")
    text, whole = "", False  # What has been sent since the last break, and whether it is a whole message.

    def reach(target: str) -> list[Update]:
        goes_on = target.startswith(text) and not whole
        rest = target.removeprefix(text) if goes_on else target
        return [*([] if goes_on else [Break(void=not whole)]), *([Piece(rest)] if rest else [])]

    async for events in feed.follow(caller.actor, run_id):
        for event in events if streams else ():
            if event.kind == Retry.kind and not whole:
                target = ""
            elif event.kind == TextDelta.kind:
                target = ("" if whole else text) + event.data["text"]
            elif event.kind == Message.kind and event.data["text"]:
                target = event.data["text"]
            else:
                continue
            for update in reach(target):
                yield update
            text, whole = target, event.kind == Message.kind
        if any(event.kind == Paused.kind for event in events):
            turn = await feed.database.read(get_turn, caller, run_id)
            if turn.waiting:
                yield turn
    turn = await feed.database.read(get_turn, caller, run_id)
    if turn.status is RunStatus.SUCCEEDED and turn.answer != text:
        for update in reach(turn.answer or ""):
            yield update
    yield turn
