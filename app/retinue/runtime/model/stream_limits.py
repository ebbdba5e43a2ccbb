"""What ends a model's answer that would never end by itself."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from pydantic_ai.messages import ModelResponseStreamEvent, PartDeltaEvent, PartStartEvent

from retinue.core.problems import Code, refusal

MAX_CHARACTERS = 4_000_000
SILENCES_PER_ANSWER = 12


@asynccontextmanager
async def stream_limits(silence: float | None) -> AsyncIterator[Callable[[ModelResponseStreamEvent], None]]:
    """Limit a streamed answer, and yield what to call with each of its events.

    A socket's timeout won't do: keep-alive pings would put it off for ever.
    """
    now = asyncio.get_running_loop().time
    characters = 0

    def heard(event: ModelResponseStreamEvent) -> None:
        nonlocal characters
        characters += _length(event)
        if characters > MAX_CHARACTERS:
            raise refusal(Code.LIMIT_EXCEEDED, f"The limit for a model's answer is {MAX_CHARACTERS:,} characters.")
        # Moved only now and then, since a new timer for each word would cost more than the word does.
        if silence and not pause.expired() and (pause.when() or 0) < now() + silence:
            pause.reschedule(now() + silence * 1.01)

    longest = silence and silence * SILENCES_PER_ANSWER
    whole = asyncio.timeout(longest)
    pause = asyncio.timeout(silence)
    try:
        async with whole, pause:
            yield heard
    except TimeoutError:
        if pause.expired():
            raise TimeoutError(f"it said nothing for {silence:g} seconds") from None
        if whole.expired():
            raise TimeoutError(f"its answer had not ended after {longest:g} seconds") from None
        raise


def _length(event: ModelResponseStreamEvent) -> int:
    piece = event.part if isinstance(event, PartStartEvent) else event.delta if isinstance(event, PartDeltaEvent) else 0
    texts = (getattr(piece, name, None) for name in ("content_delta", "args_delta", "content", "args"))
    return sum(len(text) for text in texts if isinstance(text, str))
