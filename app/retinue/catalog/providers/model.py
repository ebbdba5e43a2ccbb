"""The types that describe a provider and its models."""

from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import Annotated

from pydantic import Field, StrictBool

from retinue.core.data.validation import Value
from retinue.spec.model import ModelId, ModelRef, ThinkingEffort

Price = Annotated[Decimal, Field(ge=0, le=1_000_000)]


class ProviderKind(StrEnum):
    """The protocol that a provider speaks."""

    OPENAI = "openai"
    ANTHROPIC = "anthropic"
    GOOGLE = "google"
    OPENROUTER = "openrouter"
    OPENAI_COMPATIBLE = "openai_compatible"
    LOCAL = "local"

    @property
    def label(self) -> str:
        return self.capitalize().replace("Openai", "OpenAI").replace("router", "Router").replace("_", "-")

    @property
    def has_web_search(self) -> bool:
        return self in (ProviderKind.OPENAI, ProviderKind.ANTHROPIC, ProviderKind.GOOGLE)


class ModelInfo(Value):
    """What one model can do, and what it costs."""

    id: ModelId = Field(description="The model's id at its provider.")
    efforts: list[ThinkingEffort] = Field(default=[], description="The reasoning efforts that it accepts.")
    tools: StrictBool = Field(default=True, description="Whether it can call tools.")
    context_window: int | None = Field(
        default=None, ge=1_000, le=100_000_000, description="The most tokens in a request and its answer, if known."
    )
    input_price: Price | None = Field(default=None, description="US dollars for a million input tokens.")
    output_price: Price | None = Field(default=None, description="US dollars for a million output tokens.")
    list_price: StrictBool = Field(
        default=False,
        description="Whether the prices are the provider's published ones, so that its rates for cached "
        "and long input apply too.",
    )


@dataclass(frozen=True)
class Provider:
    id: str
    revision: int
    kind: ProviderKind
    base_url: str | None
    secret: str | None
    models: dict[str, ModelInfo]

    def ref(self, model_id: str) -> ModelRef:
        return ModelRef(provider=self.id, id=model_id)

    @property
    def needs_key(self) -> bool:
        return self.kind not in (ProviderKind.OPENAI_COMPATIBLE, ProviderKind.LOCAL)
