"""From what a server says about a tool to what the catalog keeps."""

from retinue.catalog.entries import Risk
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
    """Providers refuse a whole request if one tool's parameters are not an object's schema."""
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
    """A page of tools as the protocol wants it. The SDK would refuse the page for one careless tool."""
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
