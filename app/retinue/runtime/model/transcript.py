"""History as messages that any provider takes."""

import json
from collections.abc import Sequence

from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextContent,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from retinue.catalog.entries import ToolResult
from retinue.conversations.content import Content, FilePart
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.history import Node
from retinue.runtime.model.sent_files import marker


def said(text: str) -> ModelRequest:
    return ModelRequest([UserPromptPart(text)])


def asked(content: Content) -> ModelRequest:
    """Return a person's message as a model takes it."""
    return ModelRequest([UserPromptPart(_with_markers(content.text, content.files))])


def _with_markers(text: str, files: Sequence[FilePart]) -> str | list[str | TextContent]:
    return [*([text] if text.strip() else []), *map(marker, files)] if files else text


def _pictures(files: Sequence[FilePart]) -> list[FilePart]:
    """Of the files that a tool returns, a model is given only the pictures. The result's text names the others."""
    return [file for file in files if file.is_picture]


def reply(call: ToolCallPart, result: ToolResult, files: Sequence[FilePart] = ()) -> ToolReturnPart:
    return ToolReturnPart(
        call.tool_name,
        _with_markers(result.text, _pictures(files)),
        call.tool_call_id,
        outcome="failed" if result.is_error else "success",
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
            told = Content.of(f"The tool {node.tool} was called with {arguments}, and answered:\n{node.text}")
            messages.append(asked(told + Content(tuple(_pictures(node.content.files)))))
        elif attempt.snapshot.model.info.tools:
            call = ToolCallPart(node.tool, node.arguments, f"call_earlier_{len(messages)}")
            result = reply(call, ToolResult(node.text, node.is_error), node.content.files)
            messages += [ModelResponse([call]), ModelRequest([result])]
    if messages and isinstance(messages[0], ModelResponse):
        # Some providers refuse a conversation that the model begins.
        messages.insert(0, said("What follows is from an earlier conversation."))
    return messages
