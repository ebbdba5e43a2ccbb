"""Turns a server's tools into what the catalog keeps, and their results into text and files. It imports the SDK."""

import json
from base64 import b64decode
from urllib.parse import unquote

from mcp import types

from retinue.catalog.entries import File, Risk, ToolResult
from retinue.core.data.canonical import Document, Json
from retinue.core.data.validation import storable, unstorable

MAX_DESCRIPTION = 10_000
_HINTS = ("readOnlyHint", "destructiveHint")


def stated_risk(read_only: bool | None, destructive: bool | None) -> Risk | None:
    """Return None if the server doesn't say. The protocol takes such a tool to be destructive."""
    if read_only:
        return Risk.READ
    if destructive is None:
        return None
    return Risk.DESTRUCTIVE if destructive else Risk.WRITE


def object_schema(schema: Json) -> Document:
    """Return the schema mended into one of an object.

    Providers refuse a whole request if one tool's parameters are not that.
    """
    if not isinstance(schema, dict) or any(unstorable(schema)):
        schema = {}
    properties = schema.get("properties")
    required = schema.get("required")
    properties = properties if isinstance(properties, dict) else {}
    result = {key: value for key, value in schema.items() if key != "required"}
    result["type"] = "object"
    result["properties"] = {name: part if isinstance(part, dict) else {} for name, part in properties.items()}
    if isinstance(required, list):
        result["required"] = [name for name in required if isinstance(name, str)]
    return result


def well_formed(tools: list[Json]) -> list[Document]:
    """Return a page of tools in the form that the protocol wants.

    The SDK would refuse the page for one careless tool.
    """
    return [_well_formed(tool) for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str)]


def _well_formed(tool: Document) -> Document:
    hints = tool["annotations"] if isinstance(tool.get("annotations"), dict) else {}
    description = next((text for key in ("description", "title") if isinstance(text := tool.get(key), str)), "")
    return {
        "name": tool["name"],
        "description": storable(description[:MAX_DESCRIPTION]),
        "inputSchema": object_schema(tool.get("inputSchema")),
        "annotations": {key: hints[key] for key in _HINTS if isinstance(hints.get(key), bool)},
    }


def as_result(result: types.CallToolResult) -> ToolResult:
    blocks = [_read(block) for block in result.content]
    parts = [block for block in blocks if isinstance(block, str)]
    files = tuple(block for block in blocks if isinstance(block, File))
    structured = (
        None if result.structured_content is None else json.dumps(result.structured_content, ensure_ascii=False)
    )
    if structured and not any(block.type == "text" for block in result.content):
        parts.append(structured)
    nothing = "The tool failed, and gave no reason." if result.is_error else "The tool returned nothing."
    return ToolResult("\n".join(parts) or ("" if files else nothing), result.is_error, structured, files=files)


def _read(block: types.ContentBlock) -> str | File:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return _file("", block.data, block.mime_type)
    if isinstance(block, types.ResourceLink):
        return f"[link to {block.name}: {block.uri}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource {resource.uri}]\n{resource.text}"
    name = unquote(str(resource.uri).partition("?")[0].rpartition("/")[2])
    return _file(name, resource.blob, resource.mime_type)


def _file(name: str, encoded: str, media_type: str | None) -> str | File:
    try:
        return File(name, b64decode(encoded), media_type)
    except ValueError:
        return f"[The tool returned {media_type or 'a file'} that is not base64.]"
