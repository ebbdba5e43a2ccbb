"""The part of JSON Schema in which a result or a subject is described."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, JsonValue

from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path
from retinue.core.data.schemas import schema_problems
from retinue.core.data.validation import Fault, raise_faults
from retinue.core.problems import Problem

_TYPES = ("object", "array", "string", "integer", "number", "boolean", "null")
_KEYWORDS = "type, properties, required, enum, items and additionalProperties"


def _is_distinct_texts(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value) and len(set(value)) == len(value)


def _is_type(value: Json) -> bool:
    names = [value] if isinstance(value, str) else value
    return _is_distinct_texts(names) and bool(names) and all(name in _TYPES for name in names)


def _faults(schema: Json, path: Path) -> Iterator[Fault]:
    if not isinstance(schema, dict):
        yield path, "Must be one schema: a map of keywords to values."
        return
    for keyword, value in schema.items():
        at = (*path, keyword)
        match keyword:
            case "properties" if isinstance(value, dict):
                for name, inner in value.items():
                    yield from _faults(inner, (*at, name))
            case "properties":
                yield at, "Must be a map of names to schemas."
            case "items":
                yield from _faults(value, at)
            case "type" if not _is_type(value):
                yield at, f"Must be one of {', '.join(_TYPES)}, or a list of different ones."
            case "required" if not _is_distinct_texts(value):
                yield at, "Must be a list of different names."
            case "enum" if not (isinstance(value, list) and value):
                yield at, "Must be a list of at least one value."
            case "additionalProperties" if not isinstance(value, bool):
                yield at, "Must be true or false."
            case "title" | "description" | "$schema" if not isinstance(value, str):
                yield at, "Must be text."
            case "examples" if not isinstance(value, list):
                yield at, "Must be a list."
            case "type" | "required" | "enum" | "additionalProperties":
                pass
            case "title" | "description" | "$schema" | "examples" | "default":
                pass
            case _:
                yield at, f'"{keyword}" is not supported. The keywords that check a value are {_KEYWORDS}.'


def _supported(schema: Document) -> Document:
    raise_faults(_faults(schema, ()))
    return schema


Shape = Annotated[dict[str, JsonValue], AfterValidator(_supported)]


def shape_problems(shape: Document, value: Json) -> list[Problem]:
    """The first few ways in which a result or a subject breaks its schema, each at its path in the value."""
    return schema_problems(_checking_part(shape), value)


def _checking_part(shape: Document) -> Document:
    """`$schema` is only a note here, but jsonschema would switch dialects on it."""
    inner = {"properties": {name: _checking_part(item) for name, item in shape.get("properties", {}).items()}}
    if "items" in shape:
        inner["items"] = _checking_part(shape["items"])
    return {keyword: value for keyword, value in shape.items() if keyword != "$schema"} | inner
