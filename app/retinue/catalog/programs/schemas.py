"""An application's JSON Schema. jsonschema is slow to import, so that waits for the first use."""

from collections.abc import Iterator
from itertools import islice

from retinue.core.canonical import Document, Json
from retinue.core.paths import format_path
from retinue.core.problems import Code, Problem, Refused
from retinue.core.validation import unstorable


def schema_fault(schema: Document) -> str | None:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        return f"This is not a JSON Schema. At {error.json_path}: {error.message}."
    if schema.get("type") != "object":
        return 'The schema describes the arguments together, so it needs "type": "object".'
    if outside := next((ref for ref in _references(schema) if not ref.startswith("#")), None):
        return f'A $ref stays inside the schema, which "{outside}" does not.'
    return None


def checked_arguments(schema: Document, arguments: Document) -> Document:
    """With the schema's defaults. An argument that it doesn't declare is refused, unless it allows others."""
    from jsonschema import Draft202012Validator
    from referencing import Registry

    validator = Draft202012Validator({"unevaluatedProperties": False} | schema, registry=Registry())
    problems = list(unstorable(arguments)) or [
        Problem(Code.INVALID, f"{error.message[:500]}.", format_path(tuple(error.absolute_path)) or None)
        for error in islice(validator.iter_errors(arguments), 10)
    ]
    if problems:
        raise Refused(*problems)
    properties = schema.get("properties", {}).items()
    defaults = {name: rules["default"] for name, rules in properties if isinstance(rules, dict) and "default" in rules}
    return defaults | arguments


def _references(value: Json) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("$ref"), str):
        yield value["$ref"]
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _references(item)
