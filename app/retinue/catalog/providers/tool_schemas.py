"""A tool's schema in the form that every provider takes. Calls are still checked against the schema as it was."""

from collections.abc import Iterator

from retinue.core.data.canonical import Document, Json

_BRANCHING = ("allOf", "anyOf", "oneOf")
# Anthropic and OpenAI refuse a whole request if one tool has these at its top.
_NOT_AT_THE_TOP = {*_BRANCHING, "enum", "not"}


def sendable_schema(schema: Document) -> Document:
    """Flatten a schema's branches into one object with all their arguments, requiring those that every call needs."""
    if _NOT_AT_THE_TOP.isdisjoint(schema):
        return schema
    variants: dict[str, list[Json]] = {}
    required = _required(schema)
    for keyword in _BRANCHING:
        branches = list(_branches(schema, keyword))
        needed = [_required(branch) for branch in branches]
        required += [n for names in needed for n in names if keyword == "allOf" or all(n in each for each in needed)]
        for branch in branches:
            for name, part in _map(branch.get("properties")).items():
                if part not in variants.setdefault(name, []):
                    variants[name].append(part)
    properties = {name: parts[0] if len(parts) == 1 else {"anyOf": parts} for name, parts in variants.items()}
    return {keyword: value for keyword, value in schema.items() if keyword not in _NOT_AT_THE_TOP} | {
        "properties": properties | _map(schema.get("properties")),
        "required": list(dict.fromkeys(required)),
    }


def _branches(schema: Document, keyword: str) -> Iterator[Document]:
    for branch in map(_map, schema[keyword] if isinstance(schema.get(keyword), list) else ()):
        section, _, name = str(branch.get("$ref", "")).removeprefix("#/").partition("/")
        yield _map(_map(schema.get(section)).get(name)) | branch


def _required(schema: Document) -> list[str]:
    names = schema.get("required")
    return [name for name in names if isinstance(name, str)] if isinstance(names, list) else []


def _map(value: Json) -> Document:
    return value if isinstance(value, dict) else {}
