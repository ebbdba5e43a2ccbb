"""What a request for audio costs. Few endpoints say what they used, so it is worked out from what they are sent."""

import math
from dataclasses import dataclass
from typing import Self

from retinue.agents.spending import NOTHING, Amount
from retinue.resolver.models import ResolvedModel
from retinue.runtime.spending.prices import CHARACTERS_PER_TOKEN, amount_of, price_of

_CHARACTERS_PER_MINUTE = 800
_AUDIO_TOKENS_PER_MINUTE = 1_250


@dataclass
class AudioMeter:
    model: ResolvedModel
    most: Amount
    used: Amount = NOTHING

    @classmethod
    def hearing(cls, model: ResolvedModel, seconds: float) -> Self:
        audio = math.ceil(seconds / 60 * _AUDIO_TOKENS_PER_MINUTE)
        whole = math.ceil(seconds)
        text = math.ceil(seconds / 60 * _CHARACTERS_PER_MINUTE / CHARACTERS_PER_TOKEN)
        cost = price_of(model, audio, text, input_audio_tokens=audio, audio_seconds=whole, input_audio_seconds=whole)
        return cls(model, amount_of(audio + text, cost))

    @classmethod
    def speaking(cls, model: ResolvedModel, characters: int) -> Self:
        text = math.ceil(characters / CHARACTERS_PER_TOKEN)
        audio = math.ceil(characters / _CHARACTERS_PER_MINUTE * _AUDIO_TOKENS_PER_MINUTE)
        cost = price_of(model, text, audio, output_audio_tokens=audio, input_characters=characters)
        return cls(model, amount_of(text + audio, cost))
