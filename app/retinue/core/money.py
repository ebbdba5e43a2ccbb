"""Money is US dollars. It is stored and added up as whole micro-dollars."""

from decimal import Decimal
from typing import Protocol


class Charged(Protocol):
    @property
    def micro_dollars(self) -> int | None: ...


def to_micro(dollars: Decimal) -> int:
    return int(dollars.scaleb(6))


def from_micro(micro_dollars: int) -> Decimal:
    return Decimal(micro_dollars).scaleb(-6)


def cost_of(row: Charged) -> Decimal | None:
    """Return the row's cost in dollars, or None if no model had a price."""
    return None if row.micro_dollars is None else from_micro(row.micro_dollars)
