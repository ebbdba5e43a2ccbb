"""The payload of each kind of event. GraphQL's types and the reference are made from these."""

from decimal import Decimal
from typing import ClassVar

from pydantic import Field

from retinue.core.problems import Problem
from retinue.core.validation import Value
from retinue.runtime.tables import Event, RunStatus


class Payload(Value):
    kind: ClassVar[str]


class UserMessage(Payload):
    """The message that the run answers. Always the first event."""

    kind = "user_message"
    text: str = Field(description="The message.")


class Started(Payload):
    """A process has taken the run from the queue."""

    kind = "started"
    model: str = Field(description="The model, as provider:id.")


class TextDelta(Payload):
    """More of the answer that is being written. Dropped once the message is stored."""

    kind = "text_delta"
    text: str = Field(description="What to append.")


class Retry(Payload):
    """The request to the model is being made again. Discard the deltas since the last message."""

    kind = "retry"
    reason: str = Field(description="Why.")


class Message(Payload):
    """One answer of the model, whole. It replaces the deltas before it."""

    kind = "message"
    text: str = Field(description="The answer, which is untrusted Markdown.")
    partial: bool = Field(default=False, description="Whether the run ended before the answer did.")
    input_tokens: int = Field(default=0, description="Tokens sent.")
    output_tokens: int = Field(default=0, description="Tokens received, reasoning included.")
    estimated: bool = Field(default=False, description="Whether the provider reported no token counts.")
    cost: Decimal | None = Field(default=None, description="US dollars, if the model has a price.")


class Finished(Payload):
    """The run has ended. Always the last event."""

    kind = "finished"
    status: RunStatus = Field(description="How it ended.")
    problem: Problem | None = Field(default=None, description="Why it failed.")


PAYLOADS: dict[str, type[Payload]] = {payload.kind: payload for payload in Payload.__subclasses__()}


def payload_of(event: Event) -> Payload:
    return PAYLOADS[event.kind].model_validate(event.data)
