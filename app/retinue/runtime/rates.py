"""Rate limits, counted in the database so that they hold across processes."""

import math

from sqlalchemy import delete, func
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, TryLater
from retinue.runtime.tables import RateUse
from retinue.spec.units import Rate, length_of


def use_rates(
    session: Session, rates: dict[str, Rate], refusal: str = "A policy limits such calls to {max} in {per}."
) -> None:
    now = clock.now()
    for counter, rate in sorted(rates.items()):
        session.take_turns(f"rate {counter}")
        counted = col(RateUse.counter) == counter
        session.run(delete(RateUse).where(counted, col(RateUse.expires_at) <= now))
        if (excess := session.exec(select(func.count()).where(counted)).one() - rate.max) >= 0:
            ends = select(RateUse.expires_at).where(counted).order_by(col(RateUse.expires_at)).offset(excess).limit(1)
            seconds = math.ceil((session.exec(ends).one() - now).total_seconds())
            raise TryLater(Problem(Code.LIMIT_EXCEEDED, refusal.format_map(dict(rate))), seconds)
        session.add(RateUse(counter=counter, expires_at=now + length_of(rate.per)))
