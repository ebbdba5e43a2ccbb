"""The payload of each kind of event. GraphQL's types and the reference are made from these."""

from decimal import Decimal
from typing import Any, ClassVar

from pydantic import Field

from retinue.core.problems import Problem
from retinue.core.validation import Value
from retinue.runtime.tables import Event, PauseKind, RunStatus
from retinue.spec.context import HistoryMode


class Payload(Value):
    kind: ClassVar[str]


class UserMessage(Payload):
    """The message that the run answers. Always the first event."""

    kind = "user_message"
    text: str = Field(description="The message.")


class AgentSwitched(Payload):
    """The conversation has changed its agent."""

    kind = "agent_switched"
    agent_id: str | None = Field(description="The new agent. Null for an inline config.")
    disclosed: bool = Field(description="Whether it is shown what was said before. If not, its context is clean.")


class HistoryShared(Payload):
    """The model is shown some of its caller's history."""

    kind = "history_shared"
    history: HistoryMode = Field(description="How it was chosen.")
    nodes: list[str] = Field(description="The ids of the events.")


class Compacted(Payload):
    """From here on the model is shown a summary in place of older messages, which stay stored."""

    kind = "compacted"
    text: str = Field(description="The summary.")
    kept: list[str] = Field(description="The ids of the earlier events that are still shown whole.")
    covers_calls: bool = Field(description="Whether it also stands for this run's own tool calls so far.")
    input_tokens: int = Field(description="Tokens sent to make it.")
    output_tokens: int = Field(description="Tokens received.")


class Passage(Value):
    """An entry of memory, as it was when it was recalled."""

    number: int = Field(description="The model is asked to cite it as `[number]`.")
    entry_id: str = Field(description="The entry.")
    space: str = Field(description="Its space, as the agent names it.")
    source: str = Field(description="Its document and page, or else its space.")
    text: str = Field(description="What it says.")


class Recalled(Payload):
    """Passages of memory were found for the model, before the run or by its search."""

    kind = "recalled"
    passages: list[Passage] = Field(description="The best first.")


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
    partial: bool = Field(default=False, description="Whether it was cut off, by the provider or by the run's end.")
    input_tokens: int = Field(default=0, description="Tokens sent.")
    output_tokens: int = Field(default=0, description="Tokens received, reasoning included.")
    estimated: bool = Field(default=False, description="Whether the provider reported no token counts.")
    cost: Decimal | None = Field(default=None, description="US dollars, if the model has a price.")


class ToolCall(Payload):
    """The model has asked for a tool."""

    kind = "tool_call"
    call_id: str = Field(description="Unique within the run.")
    name: str = Field(description="The tool.")
    arguments: dict[str, Any] = Field(description="With defaults and bound values filled in.")
    bound: list[str] = Field(default=[], description="The arguments that the model neither saw nor set.")


class ToolResult(Payload):
    """What the model is told about a call."""

    kind = "tool_result"
    call_id: str = Field(description="That of the call.")
    name: str = Field(description="The tool.")
    text: str = Field(description="The result, or what went wrong.")
    is_error: bool = Field(description="Whether it failed or was refused.")
    refused: bool = Field(description="Whether the tool was never called.")


class Delegated(Payload):
    """A child run has begun."""

    kind = "delegated"
    call_id: str = Field(description="The call that began it.")
    run_id: str = Field(description="The child.")
    agent_id: str | None = Field(description="The child's agent. Null for an inline config.")
    withheld: list[str] = Field(description="Tools and skills of the child's that this run may not pass on, up to 20.")


class Paused(Payload):
    """This run, or one below it, waits for a person."""

    kind = "paused"
    pause_id: str = Field(description="What to answer.")
    run_id: str = Field(description="The run that asks.")
    pause_kind: PauseKind = Field(description="What is asked.")
    tool: str = Field(description="The tool.")
    arguments: dict[str, Any] = Field(description="What it would be called with.")
    reason: str = Field(description="Why a person is asked.")


class Resumed(Payload):
    """A pause has been answered, or has expired."""

    kind = "resumed"
    pause_id: str = Field(description="The pause.")
    outcome: str = Field(description="`approved`, `rejected` or `expired`.")
    by: str | None = Field(description="Who answered.")
    note: str = Field(description="What they wrote.")


class Notice(Payload):
    """The run goes on without something."""

    kind = "notice"
    problem: Problem = Field(description="What, and why.")


class Finished(Payload):
    """The run has ended. Always the last event."""

    kind = "finished"
    status: RunStatus = Field(description="How it ended.")
    problem: Problem | None = Field(default=None, description="Why it failed.")


PAYLOADS: dict[str, type[Payload]] = {payload.kind: payload for payload in Payload.__subclasses__()}


def payload_of(event: Event) -> Payload:
    return PAYLOADS[event.kind].model_validate(event.data)
