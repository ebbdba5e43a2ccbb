"""Which audio models a config means, and whether they can be asked."""

from decimal import Decimal
from enum import StrEnum

from retinue.catalog.current import Catalog
from retinue.catalog.providers.model import ModelInfo, Provider, ProviderKind
from retinue.core.problems import Code
from retinue.resolver.models import ResolvedModel
from retinue.resolver.readiness import Readiness
from retinue.resolver.spending import unpriced
from retinue.spec.config import AgentConfig
from retinue.spec.model import ModelRef


class Direction(StrEnum):
    INPUT = "input"
    OUTPUT = "output"

    @property
    def field(self) -> str:
        return "transcription_model" if self is Direction.INPUT else "speech_model"


# The first is the default. A provider's own list holds models for chat, so an audio model needn't be on it.
OPENAI_MODELS = {
    Direction.INPUT: ("gpt-transcribe", "gpt-4o-mini-transcribe", "gpt-4o-transcribe", "whisper-1"),
    Direction.OUTPUT: ("gpt-4o-mini-tts", "tts-1", "tts-1-hd"),
}
_WITH_AUDIO = (ProviderKind.OPENAI, ProviderKind.OPENAI_COMPATIBLE)


def audio_choices(catalog: Catalog, field: str) -> dict[str, list[str]]:
    """Return the audio models to choose from, by provider.

    A compatible server doesn't say which of its models are for audio, so all are listed.
    """
    usual = next(models for way, models in OPENAI_MODELS.items() if way.field == field)
    return {
        provider.id: list(usual if provider.kind is ProviderKind.OPENAI else provider.models)
        for provider in catalog.providers.values()
        if provider.kind in _WITH_AUDIO
    }


def usable_model(config: AgentConfig, catalog: Catalog, way: Direction) -> ModelRef | None:
    model = _wanted(config, catalog, way)
    return model if model and not _obstacle(config, catalog, model) else None


def resolve_audio(catalog: Catalog, model: ModelRef) -> ResolvedModel:
    """Resolve an audio model.

    OpenAI's usual models have list prices, by the second, the character or the token of audio.
    """
    provider = catalog.providers[model.provider]
    info = provider.models.get(model.id) or ModelInfo(id=model.id)
    is_usual = provider.kind is ProviderKind.OPENAI and any(model.id in ids for ids in OPENAI_MODELS.values())
    if is_usual and info.input_price is None:
        info = ModelInfo(id=model.id, input_price=Decimal(0), output_price=Decimal(0), list_price=True)
    return ResolvedModel(provider=provider.id, provider_revision=provider.revision, kind=provider.kind, info=info)


def voice_providers(config: AgentConfig, catalog: Catalog) -> list[Provider]:
    return [catalog.providers[model.provider] for way in Direction if (model := usable_model(config, catalog, way))]


def check_voice(config: AgentConfig, catalog: Catalog, readiness: Readiness) -> None:
    """Warn of audio models that can't be asked.

    These are no blockers, since typing still works, but as with any missing reference they stop publishing.
    """
    for way in Direction:
        if model := _wanted(config, catalog, way):
            path = f"publish.voice.{way.field}"
            provider = catalog.providers.get(model.provider)
            if cause := _obstacle(config, catalog, model):
                readiness.warn(Code.MISSING_REFERENCE, f"Voice {way} can't work: {cause}.", path)
            elif provider and provider.kind is not ProviderKind.OPENAI and model.id not in provider.models:
                message = (
                    f'"{provider.id}" does not list {model.id}, so voice {way} may fail. Add it, or choose another.'
                )
                readiness.warn(Code.NOT_READY, message, path)


def _wanted(config: AgentConfig, catalog: Catalog, way: Direction) -> ModelRef | None:
    if not getattr(config.publish.voice, way):
        return None
    chosen: ModelRef | None = getattr(config.publish.voice, way.field)
    own = config.model or catalog.default_model
    return chosen or (own and ModelRef(provider=own.provider, id=OPENAI_MODELS[way][0]))


def _obstacle(config: AgentConfig, catalog: Catalog, model: ModelRef) -> str | None:
    provider = catalog.providers.get(model.provider)
    if provider is None:
        return f'there is no provider "{model.provider}"'
    if provider.kind not in _WITH_AUDIO:
        return f'"{provider.id}" has no OpenAI-style audio endpoints. Choose a model of a provider that has'
    if (provider.secret or provider.needs_key) and provider.secret not in catalog.secrets:
        return f'"{provider.id}" has no API key'
    if config.budget.monthly_cost and unpriced(resolve_audio(catalog, model), "this agent"):
        return f"{model} has no price, so the monthly cost ceiling can't be kept. Give it one under Models"
    return None
