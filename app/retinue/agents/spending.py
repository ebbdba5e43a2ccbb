"""What an agent has spent this month, and the ceilings that it is held to."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any, Self

from sqlalchemy import Executable, Select, bindparam, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlmodel import col

from retinue.agents.tables import AgentRow, RevisionRow, SpendRow, VersionRow
from retinue.core import clock
from retinue.core.db import Session
from retinue.core.money import from_micro, to_micro
from retinue.core.problems import Code, Problem
from retinue.core.wording import dollars
from retinue.spec.budget import Budget

WARN_PERCENT = 80


@dataclass(frozen=True)
class Amount:
    tokens: int = 0
    micro_dollars: int = 0

    def __add__(self, other: Self) -> "Amount":
        return Amount(self.tokens + other.tokens, self.micro_dollars + other.micro_dollars)

    @property
    def cost(self) -> Decimal:
        return from_micro(self.micro_dollars)


NOTHING = Amount()


@dataclass(frozen=True)
class Gauge:
    """One ceiling, and how much of it is used. Both are tokens, or both micro-dollars."""

    path: str
    used: int
    ceiling: int

    @property
    def percent(self) -> int:
        return self.used * 100 // self.ceiling

    @property
    def is_full(self) -> bool:
        return self.used >= self.ceiling

    @property
    def is_near(self) -> bool:
        return WARN_PERCENT <= self.percent < 100

    def worded(self, amount: int) -> str:
        return dollars(Amount(0, amount).cost) if self.path == "budget.monthly_cost" else f"{amount:,} tokens"


@dataclass(frozen=True)
class Allowance:
    """What has been spent this month, and the ceilings on that."""

    month: date  # Its first day.
    spent: Amount
    budget: Budget

    @property
    def resets_at(self) -> datetime:
        return datetime.combine((self.month + timedelta(days=31)).replace(day=1), time(), UTC)

    @property
    def days(self) -> list[date]:
        return [self.month + timedelta(days=number) for number in range((self.resets_at.date() - self.month).days)]

    def gauges(self, more: Amount = NOTHING) -> Iterator[Gauge]:
        used = self.spent + more
        if self.budget.monthly_cost:
            yield Gauge("budget.monthly_cost", used.micro_dollars, to_micro(self.budget.monthly_cost))
        if self.budget.monthly_tokens:
            yield Gauge("budget.monthly_tokens", used.tokens, self.budget.monthly_tokens)


@dataclass(frozen=True)
class Standing(Allowance):
    """An agent's allowance. Its budget is the live version's, or the head's if none is live."""

    agent_key: int
    agent_id: str

    @property
    def whose(self) -> str:
        return f'"{self.agent_id}"'

    @property
    def reached(self) -> list[Problem]:
        until = f"Runs are refused until 1 {self.resets_at:%B} (UTC), or until the ceiling is raised."
        return [
            self._problem(gauge, f"has reached its monthly ceiling of {gauge.worded(gauge.ceiling)}. {until}")
            for gauge in self.gauges()
            if gauge.is_full
        ]

    @property
    def near(self) -> list[Problem]:
        return [
            self._problem(gauge, f"has used {gauge.percent}% of its monthly ceiling of {gauge.worded(gauge.ceiling)}.")
            for gauge in self.gauges()
            if gauge.is_near
        ]

    def _problem(self, gauge: Gauge, predicate: str) -> Problem:
        return Problem(Code.LIMIT_EXCEEDED, f'"{self.agent_id}" {predicate}', gauge.path)


def this_month() -> date:
    return clock.now().date().replace(day=1)


def _month_so_far(column: Any) -> Any:
    own = (col(SpendRow.agent_key) == AgentRow.key, col(SpendRow.day) >= bindparam("month"))
    return select(func.coalesce(func.sum(column), 0)).where(*own).scalar_subquery()


_IS_LIVE = (col(VersionRow.agent_key) == AgentRow.key) & (col(VersionRow.number) == AgentRow.live_version)
_IN_FORCE = col(RevisionRow.number) == func.coalesce(VersionRow.revision, AgentRow.revision)
_STANDINGS: Select[Any] = (
    select(col(AgentRow.key), col(AgentRow.id), col(RevisionRow.document)["budget"])
    .add_columns(_month_so_far(SpendRow.tokens), _month_so_far(SpendRow.micro_dollars))
    .outerjoin(VersionRow, _IS_LIVE)
    .join(RevisionRow, (col(RevisionRow.agent_key) == AgentRow.key) & _IN_FORCE)
    .where(col(AgentRow.key).in_(bindparam("keys", expanding=True)), col(AgentRow.deleted_at).is_(None))
)


def standings(session: Session, agent_keys: Collection[int]) -> dict[int, Standing]:
    """Return each agent's standing by its key, in one query. A deleted agent has none."""
    month = this_month()
    rows = session.run(_STANDINGS, keys=list(agent_keys), month=month) if agent_keys else ()
    return {
        key: Standing(month, Amount(int(tokens), int(cost)), Budget.model_validate(budget or {}), key, agent_id)
        for key, agent_id, budget, tokens, cost in rows
    }


def add_spending(session: Session, agent_key: int, amount: Amount) -> None:
    session.run(_addition(session.database.is_sqlite), agent_key=agent_key, day=clock.now().date(), **vars(amount))


@cache
def _addition(on_sqlite: bool) -> Executable:
    insert = (sqlite.insert if on_sqlite else postgresql.insert)(SpendRow)
    sums = {name: insert.table.c[name] + insert.excluded[name] for name in ("tokens", "micro_dollars")}
    return insert.on_conflict_do_update(index_elements=["agent_key", "day"], set_=sums)


def daily_spending(session: Session, wanted: Sequence[Standing]) -> list[dict[date, Amount]]:
    """Return what each agent spent on every day from the first of its month to today."""
    own = col(SpendRow.agent_key).in_([standing.agent_key for standing in wanted])
    rows = session.run(select(SpendRow).where(own, col(SpendRow.day) >= min(standing.month for standing in wanted)))
    found = {(row.agent_key, row.day): Amount(row.tokens, row.micro_dollars) for row in rows}
    today = clock.now().date()
    return [
        {day: found.get((standing.agent_key, day), NOTHING) for day in standing.days if day <= today}
        for standing in wanted
    ]
