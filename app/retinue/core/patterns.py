"""Users' regular expressions and JSON Schemas. Patterns run on RE2, which no input can stall."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import re2
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from retinue.core.canonical import Document, Json
from retinue.core.paths import format_path

_QUIET = re2.Options()
_QUIET.log_errors = False


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    try:
        return re2.compile(pattern, _QUIET)
    except re2.error as error:
        raise ValueError(f"This is not an RE2 pattern: {error.args[0].decode(errors='replace')}.") from None


def _pattern(validator: Any, pattern: str, instance: Json, schema: Document) -> Iterator[ValidationError]:
    if isinstance(instance, str) and not compiled(pattern).search(instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


_Validator = validators.extend(Draft202012Validator, {"pattern": _pattern})  # type: ignore[no-untyped-call]


def schema_faults(schema: Document, value: Json) -> list[str]:
    """How the value breaks the schema. No reference is fetched. A schema that can't be used raises."""
    errors = _Validator(schema, registry=Registry()).iter_errors(value)
    return [f"{format_path(e.absolute_path)}: {e.message[:300]}".removeprefix(": ") for e in errors][:10]
