"""What each kind of pause takes as its answer, and what the run is then given."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from sqlmodel import select

from retinue.core.data.canonical import Document
from retinue.core.data.validation import NOT_BLANK, Value, validate
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.runtime import journal
from retinue.runtime.tables import Pause, PauseKind, Step

MAX_ANSWER = 8_000


@dataclass(frozen=True)
class PauseAnswer:
    outcome: str
    step: Document  # Kept under the pause's key until the run ends.
    note: str = ""  # What its event shows.


class _Verdict(Value):
    approve: bool
    answer: str = Field(max_length=MAX_ANSWER)


class _Text(Value):
    answer: Annotated[str, Field(max_length=MAX_ANSWER), NOT_BLANK]


def read_answer(session: Session, pause: Pause, approve: bool | None, text: str) -> PauseAnswer:
    fields = {"answer": text.strip()}
    if not PauseKind(pause.kind).takes_text:
        given = validate(_Verdict, fields | ({} if approve is None else {"approve": approve}))
        explanation = f"A person said no{f': {given.answer}' if given.answer else '.'}"
        step = {"approved": given.approve, "explanation": explanation}
        return PauseAnswer("approved" if given.approve else "rejected", step, given.answer)
    if approve is False and pause.kind == PauseKind.HANDOFF:
        raise refusal(Code.INVALID, "A handoff can't be rejected. Answer it in words.", "approve")
    if approve is False:
        return PauseAnswer("declined", {"outcome": "declined"})
    text = validate(_Text, fields).answer
    if pause.kind == PauseKind.HANDOFF:
        return PauseAnswer("answered", {"outcome": "answered", "text": text}, text)
    # Another process may be the one that goes on with the run, so the value has to pass through the database.
    sealed = session.database.keyring.seal(text, _place(pause.run_id, pause.key))
    return PauseAnswer("answered", {"outcome": "answered", "sealed": sealed})


def no_answer(pause: Pause) -> PauseAnswer:
    if PauseKind(pause.kind).takes_text:
        return PauseAnswer("expired", {"outcome": "expired"})
    return PauseAnswer("expired", {"approved": False, "explanation": "Nobody answered in time."})


def take_secure_input(session: Session, claim: journal.Claim, key: str) -> str | None:
    """The value, which is then no longer stored. None if there was none, or an earlier attempt has taken it."""
    journal.hold(session, claim)
    step = session.exec(select(Step).where(Step.run_id == claim.run_id, Step.key == key)).one()
    sealed = step.data.get("sealed")
    step.data = {"outcome": step.data["outcome"]}
    return session.database.keyring.open(sealed, _place(claim.run_id, key)) if sealed else None


def _place(run_id: str, key: str) -> str:
    return f"the secure input {key} of {run_id}"
