"""Holds children that run side by side to the token budgets of the runs above them.

As in `ledger.py`, a request reserves the most that it may use. It begins only while what is spent and reserved is
below each budget, and otherwise waits. So only the last request to begin can pass a budget.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from weakref import WeakValueDictionary

from sqlalchemy import func, select
from sqlmodel import col

from retinue.core import clock
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.core.repeating import repeating
from retinue.runtime import journal
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.attempt.children import authority_runs
from retinue.runtime.snapshots import config_of
from retinue.runtime.spending.ledger import LAPSE, POLL_SECONDS, RENEW_SECONDS
from retinue.runtime.tables import Run, Step

_STEP = "reserved"  # A run makes one request at a time. Its end deletes its steps, and so its reservation.

_QUEUES: WeakValueDictionary[tuple[object, str], asyncio.Lock] = WeakValueDictionary()


@asynccontextmanager
async def within_budgets_above(attempt: Attempt, most: Callable[[], int] | None = None) -> AsyncIterator[None]:
    """Reserve tokens for one request from the budgets of the runs above.

    Store the request's tokens with its run before leaving this. Without `most` it reserves a whole budget.
    """
    # A child of a run with a budget always has one of its own.
    is_bound = len(attempt.snapshot.authorities) > 1 and attempt.snapshot.agent_config.budget.tokens
    budgets = await attempt.read(_budgets_above, attempt.run) if is_bound else {}
    if not budgets:
        yield
        return
    tokens = most() if most else max(budgets.values())
    claim = journal.Claim(attempt.run.id, attempt.run.attempt)
    write = attempt.host.database.write
    async with _QUEUES.setdefault((asyncio.get_running_loop(), next(iter(budgets))), asyncio.Lock()):
        has_room = True
        while not (has_room and await write(_reserve, claim, budgets, tokens)):
            await asyncio.sleep(POLL_SECONDS)
            has_room = await attempt.read(_has_room, claim.run_id, budgets)
    try:
        async with repeating(RENEW_SECONDS, partial(write, _hold, claim, tokens)):
            yield
    finally:
        await asyncio.shield(write(_hold, claim, 0))


def _budgets_above(session: Session, run: Run) -> dict[str, int]:
    """Return the budgets by the id of their run, the topmost first."""
    above = authority_runs(session, run)[:-1]
    return {each.id: tokens for each in above if (tokens := config_of(session, each).budget.tokens)}


def _reserve(session: Session, claim: journal.Claim, budgets: dict[str, int], tokens: int) -> bool:
    session.take_turns(f"tokens of {next(iter(budgets))}")
    has_room = _has_room(session, claim.run_id, budgets)
    if has_room:
        _hold(session, claim, tokens)
    return has_room


def _hold(session: Session, claim: journal.Claim, tokens: int) -> None:
    """Set what the run has reserved. It lapses unless it is set again, as it must if its process dies."""
    with suppress(journal.Superseded):
        journal.hold(session, claim)
        data = {"tokens": tokens, "until": (clock.now() + LAPSE).isoformat()}
        session.merge(Step(run_id=claim.run_id, key=_STEP, data=data))


def _has_room(session: Session, run_id: str, budgets: dict[str, int]) -> bool:
    """Refuse if a budget is spent. Return False while the requests that are under way may yet spend it."""
    has_room = True
    for above, budget in budgets.items():
        tree = select(col(Run.id)).where(col(Run.id) == above).cte(recursive=True)
        tree = tree.union_all(select(col(Run.id)).where(col(Run.parent_id) == tree.c.id))
        ids = select(tree.c.id)
        # Reservations are read first: a request that ends in between is then counted twice, rather than not at all.
        others = select(col(Step.data)).where(col(Step.run_id).in_(ids), col(Step.run_id) != run_id)
        held = session.run(others.where(col(Step.key) == _STEP)).scalars().all()
        reserved = sum(each["tokens"] for each in held if datetime.fromisoformat(each["until"]) > clock.now())
        used = select(func.sum(Run.input_tokens + Run.output_tokens)).where(col(Run.id).in_(ids))
        spent = int(session.run(used).scalar_one())
        if spent >= budget:
            raise refusal(Code.LIMIT_EXCEEDED, f"The run above needs more tokens than its {budget:,}.", "budget.tokens")
        has_room = has_room and spent + reserved < budget
    return has_room
