"""Everything that is written to a run once it is accepted.

Each write first advances the run's row, on the condition that the run is unfinished and that the writer is
its latest attempt. So events commit in sequence, and a cancelled or replaced attempt writes nothing more.
"""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import bindparam, delete, func, insert, select, update
from sqlmodel import col

from retinue.core import clock
from retinue.core.canonical import Json
from retinue.core.db import Session
from retinue.core.problems import Problem
from retinue.resolver.snapshot import Snapshot
from retinue.runtime.events import Finished, Message, Payload, Retry, Started, TextDelta
from retinue.runtime.tables import Event, Run, RunStatus, Step

_ADD_EVENT = insert(Event)
_IS_DELTA = (col(Event.run_id) == bindparam("run")) & (col(Event.kind) == TextDelta.kind)
_DROP_DELTAS = delete(Event).where(_IS_DELTA)
_DELTAS = select(col(Event.data)).where(_IS_DELTA).order_by(col(Event.sequence))


class Superseded(Exception):
    """The run has ended, or another process has taken it over."""


@dataclass(frozen=True)
class Claim:
    run_id: str
    attempt: int | None = None  # None is for whoever acts on the run from outside.


def append(session: Session, claim: Claim, /, payload: Payload, key: str | None = None, **run_values: Any) -> None:
    sequence = _advance(session, claim, 1, **run_values)
    data = payload.model_dump(mode="json")
    session.run(
        _ADD_EVENT,
        run_id=claim.run_id,
        sequence=sequence,
        key=key,
        kind=payload.kind,
        data=data,
        created_at=clock.now(),
    )


def take_up(session: Session, run_id: str) -> Run:
    """Begin a new attempt, which shuts out any earlier one."""
    _advance(session, Claim(run_id), 0, attempt=Run.attempt + 1, status=RunStatus.RUNNING)
    run = session.scalars(select(Run).where(col(Run.id) == run_id)).one()
    session.expunge(run)
    claim = Claim(run_id, run.attempt)
    if run.started_at is None:
        run.started_at = clock.now()
        model = str(Snapshot.model_validate(run.snapshot).model)
        append(session, claim, Started(model=model), "started", started_at=run.started_at)
    else:
        note_retry(session, claim, "The process that had this run stopped, so it goes on in another.")
    return run


def note_retry(session: Session, claim: Claim, reason: str) -> None:
    append(session, claim, Retry(reason=reason))
    session.run(_DROP_DELTAS, run=claim.run_id)


def store_message(session: Session, claim: Claim, key: str, message: Message, response: Json) -> None:
    """The event, its charge and the step that a replay reuses, all or none."""
    charges: dict[str, Any] = {
        "input_tokens": Run.input_tokens + message.input_tokens,
        "output_tokens": Run.output_tokens + message.output_tokens,
    }
    if message.cost is not None:
        charges["micro_dollars"] = func.coalesce(Run.micro_dollars, 0) + int(message.cost * 10**6)
    append(session, claim, message, key, **charges)
    session.run(_DROP_DELTAS, run=claim.run_id)
    session.run(insert(Step), run_id=claim.run_id, key=key, data=response)


def finish(
    session: Session,
    claim: Claim,
    status: RunStatus,
    problem: Problem | None = None,
    output: str | None = None,
    result: Json = None,
) -> None:
    _advance(session, claim, 0)
    if partial := "".join(data["text"] for data in session.run(_DELTAS, run=claim.run_id).scalars()):
        append(session, claim, Message(text=partial, partial=True))
        session.run(_DROP_DELTAS, run=claim.run_id)
    append(
        session,
        claim,
        Finished(status=status, problem=problem),
        "finished",
        status=status,
        finished_at=clock.now(),
        problem=problem.to_json() if problem else None,
        output=output,
        result=result,
    )
    session.run(delete(Step).where(col(Step.run_id) == claim.run_id))


def _advance(session: Session, claim: Claim, by: int, **values: Any) -> int:
    statement = update(Run).where(col(Run.id) == claim.run_id, col(Run.finished_at).is_(None))
    if claim.attempt is not None:
        statement = statement.where(col(Run.attempt) == claim.attempt)
    statement = statement.values(last_sequence=Run.last_sequence + by, **values)
    sequence = session.run(statement.returning(col(Run.last_sequence))).scalar()
    if sequence is None:
        raise Superseded
    return int(sequence)
