"""A tool's result as text for the model. Imports the SDK."""

import json

from mcp import types

from retinue.catalog.entries import ToolResult


def as_result(result: types.CallToolResult) -> ToolResult:
    parts = [_describe(block) for block in result.content]
    structured = (
        None if result.structured_content is None else json.dumps(result.structured_content, ensure_ascii=False)
    )
    if structured and not any(block.type == "text" for block in result.content):
        parts.append(structured)
    nothing = "The tool failed, and gave no reason." if result.is_error else "The tool returned nothing."
    return ToolResult("\n".join(parts) or nothing, result.is_error, structured)


def _describe(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return f"[{block.type}, {block.mime_type}, {_size(block.data)}, not shown]"
    if isinstance(block, types.ResourceLink):
        return f"[link to {block.name}: {block.uri}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource {resource.uri}]\n{resource.text}"
    return f"[resource {resource.uri}, {resource.mime_type or 'binary'}, {_size(resource.blob)}, not shown]"


def _size(encoded: str) -> str:
    return f"{len(encoded.rstrip('=')) * 3 // 4:,} bytes"
