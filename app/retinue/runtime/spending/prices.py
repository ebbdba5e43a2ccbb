"""What a model's usage costs."""

from decimal import Decimal

from retinue.agents.spending import Amount
from retinue.catalog.providers.profiles import list_cost
from retinue.core.money import to_micro
from retinue.resolver.models import ResolvedModel

CHARACTERS_PER_TOKEN = 4
_MICRO = Decimal("0.000001")


def amount_of(tokens: int, cost: Decimal | None) -> Amount:
    return Amount(tokens, to_micro(cost) if cost else 0)


def price_of(model: ResolvedModel, input_tokens: int, output_tokens: int, **details: int) -> Decimal | None:
    info = model.info
    cost = None
    if info.list_price:
        cost = list_cost(model.kind, info.id, input_tokens=input_tokens, output_tokens=output_tokens, **details)
    if cost is None and info.input_price is not None and info.output_price is not None:
        cost = (input_tokens * info.input_price + output_tokens * info.output_price) * _MICRO
    return None if cost is None else cost.quantize(_MICRO)
