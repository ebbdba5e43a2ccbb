"""The conversation with the model. pydantic-ai drives it; each answer passes through the journal."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic_ai import Agent, StructuredDict
from pydantic_ai.exceptions import AgentRunError, UserError
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.usage import UsageLimits

from retinue.catalog.providers.clients import ModelClients, effort_settings
from retinue.core.canonical import Json
from retinue.core.problems import Code, refusal
from retinue.core.validation import storable
from retinue.runtime.attempt import Attempt
from retinue.runtime.events import Message
from retinue.runtime.recorded_model import RecordedModel, current_endpoint

CORRECTIONS = 2  # How often a model may try again after an empty answer, or one that breaks the schema.

_AGENT: Agent[None, str] = Agent(name="retinue", retries=CORRECTIONS)


@dataclass(frozen=True)
class Answer:
    output: str
    result: Json = None


async def converse(attempt: Attempt, clients: ModelClients) -> Answer:
    run, model = attempt.run, attempt.snapshot.model
    endpoint = await attempt.database.read(current_endpoint, model)
    schema = run.response_schema
    try:
        output_type: Any = StructuredDict(schema, validate=True) if schema else str
        outcome = await _AGENT.run(
            run.message,
            model=RecordedModel(await clients.model(endpoint, model.info), attempt, clients),
            instructions=attempt.instructions or None,
            message_history=_history(attempt),
            model_settings=effort_settings(model.kind, attempt.snapshot.agent_config.thinking_effort),
            output_type=output_type,
            usage_limits=UsageLimits(request_limit=None),
        )
    except UserError as error:
        raise refusal(Code.INVALID, storable(f"{model} can't be asked this: {error}")) from None
    except AgentRunError as error:
        wanted = "an answer that fits the schema" if schema else "a usable answer"
        cause = str(error.__cause__ or error.message)[:1000]
        raise refusal(Code.UNAVAILABLE, storable(f"{model} did not give {wanted}: {cause}")) from None
    if schema:
        return Answer(json.dumps(outcome.output, ensure_ascii=False), outcome.output)
    return Answer(outcome.output)


def _history(attempt: Attempt) -> list[ModelMessage]:
    """Earlier turns as plain text, which any provider accepts. A turn that got no answer is left out."""
    messages: list[ModelMessage] = []
    for run, events in attempt.history:
        said = "\n\n".join(event.data["text"] for event in events if event.kind == Message.kind)
        if answer := run.output or said.strip():
            messages += [ModelRequest([UserPromptPart(run.message)]), ModelResponse([TextPart(answer)])]
    return messages
