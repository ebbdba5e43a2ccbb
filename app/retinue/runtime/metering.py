"""Tokens and cost of one answer."""

from decimal import Decimal

from pydantic_ai.messages import ModelMessage, ModelResponse

from retinue.catalog.providers.profiles import list_cost
from retinue.resolver.models import ResolvedModel
from retinue.runtime.events import Message

CHARACTERS_PER_TOKEN = 4
_MICRO = Decimal("0.000001")


def metered(model: ResolvedModel, instructions: str, sent: list[ModelMessage], response: ModelResponse) -> Message:
    usage = response.usage
    input_tokens, output_tokens = usage.input_tokens, usage.output_tokens
    estimated = not (input_tokens or output_tokens)
    if estimated:
        # A budget must also hold on a server that reports no usage.
        input_tokens = _estimate(sent) + len(instructions) // CHARACTERS_PER_TOKEN
        output_tokens = _estimate([response])
    info, cost = model.info, None
    if info.list_price:
        cost = list_cost(
            model.kind,
            info.id,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
    if cost is None and info.input_price is not None and info.output_price is not None:
        cost = (input_tokens * info.input_price + output_tokens * info.output_price) * _MICRO
    return Message(
        text=response.text or "",
        partial=response.finish_reason in ("length", "content_filter"),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        estimated=estimated,
        cost=None if cost is None else cost.quantize(_MICRO),
    )


def _estimate(messages: list[ModelMessage]) -> int:
    parts = (part for message in messages for part in message.parts)
    characters = sum(len(str(getattr(part, "content", None) or getattr(part, "args", ""))) for part in parts)
    return characters // CHARACTERS_PER_TOKEN + 1
