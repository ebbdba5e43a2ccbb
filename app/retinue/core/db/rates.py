"""Rate limits, counted in the database so that they hold across processes."""

import math
from collections.abc import Mapping
from datetime import timedelta
from typing import Protocol

from sqlalchemy import delete, func
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.db import Session
from retinue.core.db.tables import RateUse
from retinue.core.problems import Code, Problem, TryLater


class Limit(Protocol):
    """The part of `spec.units.Rate` that this module needs."""

    @property
    def max(self) -> int: ...
    @property
    def per(self) -> str: ...
    @property
    def length(self) -> timedelta: ...


def use_rates(
    session: Session, rates: Mapping[str, Limit], refusal: str = "A policy limits such calls to {max} in {per}."
) -> list[RateUse]:
    now = clock.now()
    uses = []
    for counter, rate in sorted(rates.items()):
        session.take_turns(f"rate {counter}")
        counted = col(RateUse.counter) == counter
        session.run(delete(RateUse).where(counted, col(RateUse.expires_at) <= now))
        if (excess := session.exec(select(func.count()).where(counted)).one() - rate.max) >= 0:
            ends = select(RateUse.expires_at).where(counted).order_by(col(RateUse.expires_at)).offset(excess).limit(1)
            seconds = math.ceil((session.exec(ends).one() - now).total_seconds())
            raise TryLater(Problem(Code.LIMIT_EXCEEDED, refusal.format(max=rate.max, per=rate.per)), seconds)
        uses.append(RateUse(counter=counter, expires_at=now + rate.length))
    session.add_all(uses)
    return uses


def refund(session: Session, uses: list[RateUse]) -> None:
    session.run(delete(RateUse).where(col(RateUse.number).in_([use.number for use in uses])))
