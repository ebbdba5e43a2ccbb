"""One process's turn at a run: what it starts from, and how it writes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, ParamSpec, TypeVar

from sqlmodel import col, select

from retinue.core.canonical import Json
from retinue.core.db import Database, Session
from retinue.resolver.snapshot import Snapshot
from retinue.runtime.feed import Feed
from retinue.runtime.journal import Claim
from retinue.runtime.records import events_of, instructions_of
from retinue.runtime.tables import Event, Run, RunStatus, Step

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Attempt:
    database: Database
    feed: Feed
    run: Run
    snapshot: Snapshot
    instructions: str
    history: list[tuple[Run, list[Event]]]
    steps: dict[str, Json]  # What earlier attempts got done.

    async def write(self, work: Callable[Concatenate[Session, Claim, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        result = await self.database.write(work, Claim(self.run.id, self.run.attempt), *args, **kwargs)
        self.feed.wake()
        return result


def load_attempt(session: Session, feed: Feed, run: Run) -> Attempt:
    earlier = session.exec(
        select(Run)
        .where(
            Run.conversation_id == run.conversation_id,
            col(Run.number).between(run.context_from, run.number - 1),
            Run.status != RunStatus.FAILED,
        )
        .order_by(col(Run.number))
    ).all()
    history = list(zip(earlier, events_of(session, earlier), strict=True)) if earlier else []
    steps = {step.key: step.data for step in session.exec(select(Step).where(Step.run_id == run.id))}
    (instructions,) = instructions_of(session, [run])
    return Attempt(session.database, feed, run, Snapshot.model_validate(run.snapshot), instructions, history, steps)
