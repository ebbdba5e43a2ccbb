"""The monthly ceilings, kept across processes.

A request reserves the most that it may cost, and settles for what it did. It begins only while what is spent and
reserved is below each ceiling, and otherwise waits. So only the last request to begin can pass a ceiling.
"""

import asyncio
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Protocol
from weakref import WeakValueDictionary

from sqlalchemy import delete, select, update
from sqlmodel import col

from retinue.agents.spending import NOTHING, Amount, Standing, add_spending, standings
from retinue.core import clock
from retinue.core.db import Database, Session
from retinue.core.ids import new_id
from retinue.core.problems import Code, Outage, TryLater, refusal
from retinue.core.repeating import repeating
from retinue.resolver.models import ResolvedModel
from retinue.resolver.snapshot import Snapshot
from retinue.resolver.spending import unpriced
from retinue.runtime.tables import Reservation
from retinue.spec.budget import Budget

LAPSE = timedelta(seconds=30)
RENEW_SECONDS = 5
POLL_SECONDS = 0.1

_CEILINGS = ("monthly_cost", "monthly_tokens")
_QUEUES: WeakValueDictionary[tuple[object, ...], asyncio.Lock] = WeakValueDictionary()


Payers = Mapping[int, Budget | None]  # By agent key. In a test, the agent under test has the budget that is tested.

Write = Callable[[Session], None]


class CeilingReached(TryLater):
    """Its problem's path is `budget.monthly_cost` or `budget.monthly_tokens`."""

    def __init__(self, standing: Standing) -> None:
        super().__init__(standing.reached[0], math.ceil((standing.resets_at - clock.now()).total_seconds()))


class Metered(Protocol):
    """A request to a model."""

    model: ResolvedModel
    used: Amount

    @property
    def most(self) -> Amount: ...


def charge(session: Session, agent_key: int, tokens: int, micro_dollars: int | None) -> None:
    """Add usage that is reported afterwards, and so can't be refused."""
    add_spending(session, agent_key, Amount(max(tokens, 0), max(micro_dollars or 0, 0)))


def payers(snapshot: Snapshot) -> Payers:
    """Return the agents whose ceilings a run counts against, so that delegating or routing escapes none."""
    return {key: snapshot.tested_budgets.get(key) for key in snapshot.payers}


def _with_tested(standing: Standing, tested: Budget | None) -> Standing:
    """Give a test the higher of each ceiling, or the old one would refuse the tests that raising it needs."""
    if tested is None:
        return standing
    ceilings = {name: (getattr(standing.budget, name), getattr(tested, name)) for name in _CEILINGS}
    higher = {name: max(both) if all(both) else None for name, both in ceilings.items()}
    return replace(standing, budget=standing.budget.model_copy(update=higher))


def require_room(session: Session, agent_keys: Payers, model: ResolvedModel | None) -> dict[int, Standing]:
    """Refuse if one of the agents is at a ceiling. Return the standing of each that has one."""
    found = {key: _with_tested(standing, agent_keys[key]) for key, standing in standings(session, agent_keys).items()}
    limited = {key: standing for key, standing in found.items() if standing.budget.has_ceiling}
    for standing in limited.values():
        if standing.reached:
            raise CeilingReached(standing)
        if standing.budget.monthly_cost and (cause := unpriced(model, f'"{standing.agent_id}"')):
            raise refusal(Code.NOT_READY, cause, "budget.monthly_cost")
    return limited


@asynccontextmanager
async def spending(database: Database, keys: Payers, request: Metered) -> AsyncIterator[list[Write]]:
    """Keep a request under the ceilings, and settle for what it has used however it ends.

    Yields a list for the writes that store its answer. They commit with the charge, which saves a wait for the disk.
    """
    request_id = new_id("request")
    writes: list[Write] = []
    model = request.model
    limited = bool(keys and await database.read(require_room, keys, model))
    try:
        if limited:
            await _reserve_in_turn(database, request_id, keys, request)
        async with repeating(RENEW_SECONDS, partial(database.write, _renew, request_id)) if limited else nullcontext():
            yield writes
    finally:
        if writes or (keys and (limited or request.used != NOTHING)):
            settle = partial(_settle, request_id=request_id if limited else None, keys=keys, used=request.used)
            settling = asyncio.create_task(_write_and_settle(database, writes, settle))
            # If the run is cancelled meanwhile, its answer is refused, and nobody is left to be told of that.
            settling.add_done_callback(lambda task: task.cancelled() or task.exception())
            await asyncio.shield(settling)


async def _write_and_settle(database: Database, writes: list[Write], settle: Write) -> None:
    def together(session: Session) -> None:
        for write in (*writes, settle):
            write(session)

    try:
        await database.write(together)
    except Outage:  # It may have committed, and must not be charged twice.
        raise
    except Exception:
        if writes:  # The run may have been cancelled, but the provider bills the answer all the same.
            await database.write(settle)
        raise


async def _reserve_in_turn(database: Database, request_id: str, keys: Payers, request: Metered) -> None:
    """Wait until the request fits under the ceilings, and reserve for it.

    A process's requests queue up, and the first polls, since those in its way may be another process's.
    """
    async with _QUEUES.setdefault((asyncio.get_running_loop(), database, *keys), asyncio.Lock()):
        has_room = True
        while not (has_room and await database.write(_reserve, request_id, keys, request.model, request.most)):
            await asyncio.sleep(POLL_SECONDS)
            has_room = await database.read(_has_room, keys, request.model)


def _has_room(session: Session, keys: Payers, model: ResolvedModel) -> bool:
    # Reservations are read first: a request that settles in between is then counted twice, rather than not at all.
    reserved = dict.fromkeys(keys, NOTHING)
    held = select(Reservation).where(
        col(Reservation.agent_key).in_(list(keys)), col(Reservation.expires_at) > clock.now()
    )
    for row in session.run(held):
        reserved[row.agent_key] += Amount(row.tokens, row.micro_dollars)
    limited = require_room(session, keys, model)
    return not any(gauge.is_full for key, standing in limited.items() for gauge in standing.gauges(reserved[key]))


def _reserve(session: Session, request_id: str, keys: Payers, model: ResolvedModel, most: Amount) -> bool:
    for key in keys:
        session.take_turns(f"spending {key}")
    now = clock.now()
    session.run(
        delete(Reservation).where(col(Reservation.agent_key).in_(list(keys)), col(Reservation.expires_at) <= now)
    )
    if not _has_room(session, keys, model):
        return False
    session.add_all(Reservation(request_id=request_id, agent_key=k, expires_at=now + LAPSE, **vars(most)) for k in keys)
    return True


def _renew(session: Session, request_id: str) -> None:
    reservations = update(Reservation).where(col(Reservation.request_id) == request_id)
    session.run(reservations.values(expires_at=clock.now() + LAPSE))


def _settle(session: Session, request_id: str | None, keys: Payers, used: Amount) -> None:
    if request_id:
        session.run(delete(Reservation).where(col(Reservation.request_id) == request_id))
    for key in keys if used != NOTHING else ():
        add_spending(session, key, used)
