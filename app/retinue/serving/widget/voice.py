"""Transcribing and speaking, through a provider's OpenAI-style audio endpoints. Audio is only ever in memory."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from retinue.agents.spending import NOTHING
from retinue.catalog.current import current_catalog
from retinue.catalog.providers import clients
from retinue.catalog.secrets.scrubbing import scrub
from retinue.core.data.validation import storable
from retinue.core.db import Database, Session
from retinue.core.problems import Code, refusal
from retinue.resolver.assessment import require_not_halted
from retinue.resolver.models import ResolvedModel
from retinue.resolver.voice import Direction, resolve_audio, usable_model
from retinue.runtime.spending.ledger import spending
from retinue.serving.admission import MAX_MESSAGE, count_request, hiding_causes
from retinue.serving.callers import Caller
from retinue.serving.widget.audio_meter import AudioMeter
from retinue.serving.widget.markdown import plain_text
from retinue.serving.widget.recordings import MAX_BYTES, checked_recording
from retinue.serving.widget.turns import answered_run

if TYPE_CHECKING:
    from openai import AsyncOpenAI

DEFAULT_VOICE = "alloy"
SECONDS = 60
_UNAVAILABLE = "Voice is not available at the moment."
# 800 characters are about a minute of English. A part ends with a sentence if it can, or else with a word.
_PART = re.compile(r"(?s).{1,800}\Z|.{1,798}(?:[.!?]\s|[\n\u3002])|.{1,799}\s|.{800}")

log = logging.getLogger(__name__)


async def transcribe(database: Database, caller: Caller, sent: bytes) -> str:
    recording, seconds = checked_recording(sent)
    async with _provider(database, caller, Direction.INPUT, partial(AudioMeter.hearing, seconds=seconds)) as (
        client,
        model,
    ):
        result = await client.audio.transcriptions.create(model=model, file=("speech.wav", recording, "audio/wav"))
        return storable(result.text).strip()[:MAX_MESSAGE]


async def speak(database: Database, caller: Caller, run_id: str, part: int) -> tuple[bytes, int]:
    """One part of one of the caller's answers as MP3, and how many parts there are."""
    run = await database.read(answered_run, caller, run_id)
    parts = [text.strip() for text in _PART.findall(plain_text(run.output or "")) if text.strip()]
    if not 0 <= part < len(parts):
        raise refusal(Code.NOT_FOUND, "The answer has no such part.", "part")
    voice = caller.published.config.publish.voice.voice or DEFAULT_VOICE
    audio = bytearray()
    measure = partial(AudioMeter.speaking, characters=len(parts[part]))
    async with (
        _provider(database, caller, Direction.OUTPUT, measure) as (client, model),
        client.audio.speech.with_streaming_response.create(
            model=model, voice=voice, input=parts[part], response_format="mp3"
        ) as response,
    ):
        async for chunk in response.iter_bytes():
            audio += chunk
            if len(audio) > MAX_BYTES:
                raise ValueError(f"more than {MAX_BYTES:,} bytes of audio")
    return bytes(audio), len(parts)


def _admit(session: Session, caller: Caller, way: Direction) -> tuple[clients.ProviderAddress, ResolvedModel]:
    catalog = current_catalog(session)
    model = usable_model(caller.published.live.config_as_run, catalog, way)
    if model is None:
        raise refusal(Code.FORBIDDEN, f"This agent has no voice {way}.")
    count_request(session, caller, f"voice {way}")
    with hiding_causes(caller):
        require_not_halted(session, caller.published.agent)
        return clients.endpoint_of(session, catalog.providers[model.provider]), resolve_audio(catalog, model)


@asynccontextmanager
async def _provider(
    database: Database, caller: Caller, way: Direction, measure: Callable[[ResolvedModel], AudioMeter]
) -> AsyncIterator[tuple["AsyncOpenAI", str]]:
    endpoint, model = await database.write(_admit, caller, way)
    meter = await asyncio.to_thread(measure, model)  # The list of prices is slow to import.
    async with AsyncExitStack() as stack:
        with hiding_causes(caller):
            await stack.enter_async_context(spending(database, {caller.published.agent.key: None}, meter))
        meter.used = meter.most  # A provider bills what it has begun on, however that ends.
        try:
            async with asyncio.timeout(SECONDS), clients.http_client() as http:
                yield await asyncio.to_thread(clients.openai_client, endpoint, http), model.info.id
        except Exception as error:  # A wrong server can answer anything.
            from openai import APIConnectionError, APIStatusError

            if isinstance(error, APIStatusError | APIConnectionError):
                meter.used = NOTHING
            cause = scrub(f"{type(error).__name__}: {error} {getattr(error, 'body', '')}", [endpoint.key])[:500]
            log.warning("Voice %s of %s failed at %s: %s", way, caller.published.agent.id, endpoint.provider, cause)
            raise refusal(Code.UNAVAILABLE, _UNAVAILABLE) from None
