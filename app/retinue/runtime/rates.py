"""Rate limits, counted in the database so that they hold across processes."""

from sqlalchemy import delete, func
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.cache import bump
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.runtime.tables import RateUse
from retinue.spec.units import Rate, length_of


def use_rates(session: Session, rates: dict[str, Rate]) -> None:
    now = clock.now()
    for counter, rate in sorted(rates.items()):
        bump(session, f"rate {counter}")
        session.run(delete(RateUse).where(col(RateUse.counter) == counter, col(RateUse.expires_at) <= now))
        if session.exec(select(func.count()).where(RateUse.counter == counter)).one() >= rate.max:
            raise refusal(Code.LIMIT_EXCEEDED, f"A policy limits such calls to {rate.max} in {rate.per}.")
        session.add(RateUse(counter=counter, expires_at=now + length_of(rate.per)))
