"""History as messages that any provider takes."""

import json
from collections.abc import Sequence

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from retinue.catalog.entries import ToolResult
from retinue.conversations.content import Content
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.history import Node


def said(text: str) -> ModelRequest:
    return ModelRequest([UserPromptPart(text)])


def asked(content: Content) -> ModelRequest:
    """Return a person's message as a model takes it."""
    return said(content.text)


def reply(call: ToolCallPart, result: ToolResult) -> ToolReturnPart:
    return ToolReturnPart(
        call.tool_name, result.text, call.tool_call_id, outcome="failed" if result.is_error else "success"
    )


def summarised(text: str) -> ModelRequest:
    return said(f"A summary of the conversation so far, in place of its older messages:\n\n{text}")


def messages_of(attempt: Attempt, nodes: Sequence[Node]) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    for node in nodes:
        if node.role == "user":
            messages.append(asked(node.content))
        elif node.role == "summary":
            messages.append(summarised(node.text))
        elif node.role == "assistant":
            messages.append(ModelResponse([TextPart(node.text)]))
        elif node.conversation_id != attempt.run.conversation_id:
            # As a call, it would tell the model that it has a tool which may be only its caller's.
            arguments = json.dumps(node.arguments, ensure_ascii=False)
            messages.append(said(f"The tool {node.tool} was called with {arguments}, and answered:\n{node.text}"))
        elif attempt.snapshot.model.info.tools:
            call = ToolCallPart(node.tool, node.arguments, f"call_earlier_{len(messages)}")
            messages += [ModelResponse([call]), ModelRequest([reply(call, ToolResult(node.text, node.is_error))])]
    if messages and isinstance(messages[0], ModelResponse):
        # Some providers refuse a conversation that the model begins.
        messages.insert(0, said("What follows is from an earlier conversation."))
    return messages
