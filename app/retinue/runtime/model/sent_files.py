"""Files inside pydantic-ai's messages."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    TextContent,
    ToolReturnPart,
    UserPromptPart,
)

from retinue.conversations.content import FilePart


class SentFile(BinaryContent):
    """A file as it is, with what is needed to estimate its tokens and to summarise it."""

    text = ""
    picture_tokens = 0


def marker(file: FilePart) -> TextContent:
    """Return what stands for a file in a message, until its form for one request is chosen."""
    return TextContent(file.name, metadata=file)


def pieces_in(messages: Sequence[ModelMessage]) -> Iterator[Any]:
    """Yield the pieces of each person's message and tool's result that has more than text."""
    for part in (part for message in messages for part in message.parts):
        if isinstance(part, UserPromptPart | ToolReturnPart) and isinstance(part.content, list):
            yield from part.content


def with_pieces(messages: Sequence[ModelMessage], change: Callable[[Any], list[Any]]) -> list[ModelMessage]:
    """Return the messages with each piece changed. What is then all text becomes one string, as any server takes it."""

    def changed(part: ModelRequestPart) -> ModelRequestPart:
        if not (isinstance(part, UserPromptPart | ToolReturnPart) and isinstance(part.content, list)):
            return part
        pieces = [new for piece in part.content for new in change(piece)]
        filled = copy(part)
        filled.content = "\n\n".join(pieces) if all(isinstance(new, str) for new in pieces) else pieces
        return filled

    return [
        replace(message, parts=list(map(changed, message.parts))) if isinstance(message, ModelRequest) else message
        for message in messages
    ]


def without_bytes(messages: Sequence[ModelMessage]) -> tuple[list[ModelMessage], int]:
    """Return the messages with each file's text in its place, and the tokens that their pictures take."""
    tokens = sum(piece.picture_tokens for piece in pieces_in(messages) if isinstance(piece, SentFile))
    if not tokens:
        return list(messages), 0
    return with_pieces(messages, lambda piece: [piece.text if isinstance(piece, SentFile) else piece]), tokens
