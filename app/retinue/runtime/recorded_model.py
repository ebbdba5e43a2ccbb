"""The model as a run sees it: streamed to the journal, retried, metered, and replayed after a crash."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pydantic import TypeAdapter
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError, ModelQuotaExceededError, ModelRequestRejectedError
from pydantic_ai.messages import ModelMessage, ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from retinue.catalog.current import current_catalog
from retinue.catalog.providers.clients import Endpoint, ModelClients, endpoint_of
from retinue.catalog.secrets.store import scrub
from retinue.core.db import Session
from retinue.core.problems import Code, Refused, refusal
from retinue.core.validation import storable
from retinue.resolver.models import ResolvedModel
from retinue.runtime import journal
from retinue.runtime.attempt import Attempt
from retinue.runtime.events import TextDelta
from retinue.runtime.metering import metered

RETRY_WAITS = (0.5, 2.0)
MAX_RETRY_AFTER = 30.0
BATCH_SECONDS = 0.05

_RESPONSE = TypeAdapter(ModelResponse)


def current_endpoint(session: Session, model: ResolvedModel) -> Endpoint:
    """Address and key are read before each request, so a rotation or a removal applies at once."""
    provider = current_catalog(session).providers.get(model.provider)
    if provider is None or provider.kind is not model.kind or model.info.id not in provider.models:
        raise refusal(Code.NOT_READY, f"The model {model} has been removed.", "model")
    return endpoint_of(session, provider)


class RecordedModel(WrapperModel):
    def __init__(self, wrapped: Model, attempt: Attempt, clients: ModelClients) -> None:
        super().__init__(wrapped)
        self._attempt, self._clients = attempt, clients
        self._budget = attempt.snapshot.agent_config.budget
        self._round = 0
        self._tokens = attempt.run.input_tokens + attempt.run.output_tokens

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        attempt = self._attempt
        self._round += 1
        key = f"round:{self._round}"
        if key in attempt.steps:
            self._check_tokens(0)
            return _RESPONSE.validate_python(attempt.steps[key])
        if self._round > self._budget.rounds:
            raise refusal(
                Code.LIMIT_EXCEEDED, f"The run needs more rounds than its {self._budget.rounds:,}.", "budget.rounds"
            )
        self._check_tokens(1)
        response = await self._ask(messages, model_settings, model_request_parameters)
        message = metered(attempt.snapshot.model, attempt.instructions, messages, response)
        self._tokens += message.input_tokens + message.output_tokens
        await attempt.write(journal.store_message, key, message, _RESPONSE.dump_python(response, mode="json"))
        self._check_tokens(0)
        return response

    def _check_tokens(self, more: int) -> None:
        if (limit := self._budget.tokens) and self._tokens + more > limit:
            raise refusal(Code.LIMIT_EXCEEDED, f"The run needs more tokens than its {limit:,}.", "budget.tokens")

    async def _ask(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> ModelResponse:
        attempt, model = self._attempt, self._attempt.snapshot.model
        waits = iter(RETRY_WAITS)
        while True:
            endpoint = await attempt.database.read(current_endpoint, model)
            self.wrapped = await self._clients.model(endpoint, model.info)
            try:
                return await self._stream(messages, settings, parameters)
            except (Refused, journal.Superseded):
                raise
            except Exception as error:  # A server that answers garbage makes the SDKs raise almost anything.
                reason = storable(scrub(f"{model} failed: {_cause(error)}", [endpoint.key])[:1000])
                wait = next(waits, None) if _may_pass(error) else None
                if wait is None:
                    raise refusal(Code.UNAVAILABLE, reason) from None
                asked = error.retry_after if isinstance(error, ModelAPIError) else None
            await attempt.write(journal.note_retry, reason)
            await asyncio.sleep(min(asked or wait, MAX_RETRY_AFTER))

    async def _stream(
        self, messages: list[ModelMessage], settings: ModelSettings | None, parameters: ModelRequestParameters
    ) -> ModelResponse:
        async with self._deltas() as pending, self.wrapped.request_stream(messages, settings, parameters) as stream:
            pieces = 0
            async for event in stream:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    pending.append(event.part.content)
                elif isinstance(event, PartDeltaEvent):
                    # Usage comes only at the end, but each piece is at least one token.
                    pieces += 1
                    self._check_tokens(pieces)
                    if isinstance(event.delta, TextPartDelta):
                        pending.append(event.delta.content_delta)
            response = stream.get()
        for part in response.parts:
            if isinstance(part, TextPart):
                part.content = storable(part.content)
        return response

    @asynccontextmanager
    async def _deltas(self) -> AsyncIterator[list[str]]:
        """A list whose text is written to the journal in batches."""
        pending: list[str] = []
        ended = asyncio.Event()

        async def flush() -> None:
            while True:
                await asyncio.wait([waiter], timeout=BATCH_SECONDS)
                if ended.is_set():
                    return
                text, pending[:] = "".join(pending), []
                if text:
                    await self._attempt.write(journal.append, TextDelta(text=storable(text)))

        waiter = asyncio.create_task(ended.wait())
        flusher = asyncio.create_task(flush())
        try:
            yield pending
        finally:
            # Awaited, not cancelled: a write that is under way must land before the message does.
            ended.set()
            await flusher


def _may_pass(error: Exception) -> bool:
    if isinstance(error, ModelQuotaExceededError | ModelRequestRejectedError):
        return False
    return not isinstance(error, ModelHTTPError) or error.status_code in (408, 409, 429) or error.status_code >= 500


def _cause(error: Exception) -> str:
    if not isinstance(error, ModelHTTPError):
        return str(error) or type(error).__name__
    body = error.body
    while isinstance(body, dict) and (inner := body.get("error") or body.get("message")):
        body = inner
    return f"HTTP {error.status_code}: {body}" if body else f"HTTP {error.status_code}"
