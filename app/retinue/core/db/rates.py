"""Rate limits, counted in the database so that they hold across processes."""

import math
from collections.abc import Mapping
from datetime import timedelta
from typing import Protocol

from sqlalchemy import bindparam, delete, func
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.db import Session
from retinue.core.db.tables import RateUse
from retinue.core.problems import Code, Problem, TryLater

_COUNTED = col(RateUse.counter) == bindparam("name")
_FORGET = delete(RateUse).where(_COUNTED, col(RateUse.expires_at) <= bindparam("now"))
_COUNT = select(func.count()).where(_COUNTED)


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
        session.run(_FORGET, name=counter, now=now)
        excess = session.run(_COUNT, name=counter).scalar_one() - rate.max
        if excess >= 0:
            ends = select(RateUse.expires_at).where(_COUNTED).order_by(col(RateUse.expires_at)).offset(excess).limit(1)
            seconds = math.ceil((session.run(ends, name=counter).scalar_one() - now).total_seconds())
            raise TryLater(Problem(Code.LIMIT_EXCEEDED, refusal.format(max=rate.max, per=rate.per)), seconds)
        uses.append(RateUse(counter=counter, expires_at=now + rate.length))
    session.add_all(uses)
    return uses


def refund(session: Session, uses: list[RateUse]) -> None:
    session.run(delete(RateUse).where(col(RateUse.number).in_([use.number for use in uses])))
