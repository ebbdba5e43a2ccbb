"""Checks data against a Pydantic class, and reports every fault at once, as problems."""

import difflib
import math
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, InitErrorDetails

from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path, format_path
from retinue.core.problems import Code, Problem, Refused

MAX_DEPTH = 50
RESERVED_KEYS = frozenset({"__proto__", "constructor", "prototype"})
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_MESSAGES = {
    "missing": "This is required.",
    "string_too_short": "Must be at least {min_length} characters.",
    "too_short": "Must not be empty.",
    "string_type": "Must be text.",
    "int_type": "Must be a whole number.",
    "int_parsing": "Must be a whole number.",
    "decimal_parsing": "Must be a number.",
    "bool_type": "Must be true or false.",
    "list_type": "Must be a list.",
    "dict_type": "Must be a map of keys to values.",
    "model_type": "Must be a map of keys to values.",
    "greater_than_equal": "Must be at least {ge:,}.",
    "less_than_equal": "Must be at most {le:,}.",
    "enum": "Must be {expected}.",
    "value_error": "{error}",
}
_LIMITS = {
    "string_too_long": "The limit is {max_length:,} characters.",
    "too_long": "The limit is {max_length:,} entries.",
    "over_limit": "The limit is {limit}.",
}

M = TypeVar("M", bound=BaseModel)
Fault = tuple[Path, str]


class Value(BaseModel):
    """Immutable data that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", serialize_by_alias=True)


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("Must not be blank.")
    return text


def _identifier(text: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_-]*", text):
        raise ValueError("Start with a lower-case letter, then use a-z, 0-9, _ and -.")
    return text


NOT_BLANK = AfterValidator(_not_blank)
Identifier = Annotated[str, Field(max_length=64), AfterValidator(_identifier)]
Name = Annotated[str, Field(max_length=128), NOT_BLANK]


def validate(kind: type[M], data: Json, context: object = None) -> M:
    if problems := list(unstorable(data)):
        raise Refused(*problems)
    try:
        return kind.model_validate(data, context=context)
    except ValidationError as error:
        raise Refused(*(_problem(kind, details) for details in error.errors())) from None


def raise_faults(faults: Iterable[Fault]) -> None:
    """Raise the faults, if there are any, as one validation error.

    A validator uses this to report several faults, or one that lies below the value that it checks.
    """
    errors = [
        InitErrorDetails(type="value_error", loc=path, input=None, ctx={"error": ValueError(message)})
        for path, message in faults
    ]
    if errors:
        raise ValidationError.from_exception_data("faults", errors)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    near = difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0.7)
    return f' Did you mean "{near[0]}"?' if near else ""


def reserved_key(key: str) -> str:
    return f'"{key}" is not allowed as a key, since JavaScript gives it a meaning.'


def storable(text: str) -> str:
    """Replace the characters that can't be stored.

    This is for text from outside, which nobody can be asked to correct.
    """
    return _UNSTORABLE.sub("\ufffd", text)


def unstorable(value: Json, path: Path = ()) -> Iterator[Problem]:
    """Yield a problem for each part of the value that JSON or one of the databases could not hold exactly."""
    if isinstance(value, str):
        if found := _UNSTORABLE.search(value):
            yield Problem(Code.INVALID, f"Text can't hold U+{ord(found[0]):04X}.", format_path(path))
    elif isinstance(value, float) and not math.isfinite(value):
        yield Problem(Code.INVALID, "Must be a finite number.", format_path(path))
    elif isinstance(value, dict | list) and len(path) >= MAX_DEPTH:
        yield Problem(Code.LIMIT_EXCEEDED, f"The limit is {MAX_DEPTH} levels.", format_path(path))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from unstorable(key, (*path, key))
            yield from unstorable(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from unstorable(item, (*path, index))


def _problem(kind: type[BaseModel], details: ErrorDetails) -> Problem:
    steps = tuple(step for step in details["loc"] if step != "[key]")
    path = format_path(steps) or None
    error = details["type"]
    context = details.get("ctx", {})
    if error == "extra_forbidden":
        hint = did_you_mean(str(steps[-1]), _fields_at(kind, steps[:-1]) - {steps[-1]})
        return Problem(Code.INVALID, f"There is no such field.{hint}", path)
    if error in _LIMITS:
        return Problem(Code.LIMIT_EXCEEDED, _LIMITS[error].format(**context), path)
    message = _MESSAGES[error].format(**context) if error in _MESSAGES else f"{details['msg']}."
    return Problem(Code.INVALID, message, path)


def class_within(annotation: Any) -> type[BaseModel] | None:
    """Return the Pydantic class inside an optional, list or map annotation, if there is one."""
    return next(_classes_within(annotation), None)


def _classes_within(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _classes_within(argument)


def fields_of(kind: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return the class's fields by the names that documents use, some of which are reserved words in Python."""
    return {info.alias or name: info for name, info in kind.model_fields.items()}


def _fields_at(kind: type[BaseModel], path: Path) -> set[str]:
    kinds = {kind}
    for step in path:
        infos = [info for outer in kinds for name, info in fields_of(outer).items() if name == step]
        kinds = {inner for info in infos for inner in _classes_within(info.annotation)} or kinds
    return {name for inner in kinds for name in fields_of(inner)}


def compact(value: BaseModel) -> Document:
    """Return the value as it is stored: without the fields that have their defaults."""
    return value.model_dump(mode="json", exclude_defaults=True)


class _Identified(Value):
    id: Identifier


def checked_id(text: str) -> str:
    return validate(_Identified, {"id": text}).id
