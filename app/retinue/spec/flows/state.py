"""What a conversation's slots hold, and how values get in and out."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from pydantic import Field, JsonValue

from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import format_path
from retinue.core.data.patterns import compiled
from retinue.core.data.validation import Value, did_you_mean, unstorable
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.spec.calls import is_number
from retinue.spec.flows.names import LLM
from retinue.spec.flows.shapes import shape_problems
from retinue.spec.flows.slots import MAX_SLOT_LENGTH, Slot, SlotType

_MAX_EMAIL = 254
_EMAIL = re.compile(r'[^\s@<>,;"]+@[^\s@<>,;".]+(\.[^\s@<>,;".]+)+')


class SlotWrite(Value):
    """A slot's value, with who wrote it and when."""

    value: JsonValue = Field(description="What was written.")
    writer: str = Field(description="`llm`, `host` or `verifier:<id>`.")
    at: datetime = Field(description="When.")

    @property
    def is_trusted(self) -> bool:
        return self.writer != LLM


@dataclass(frozen=True)
class State:
    """Make one with `State.of`, which is what keeps invalid writes from gates, tasks and binds."""

    slots: Mapping[str, Slot]
    writes: Mapping[str, SlotWrite]

    @classmethod
    def of(cls, slots: Mapping[str, Slot], stored: Mapping[str, SlotWrite] | None = None) -> Self:
        """The agent may have been edited since. A write that its slot would refuse today counts as not there."""
        valid = {
            name: write
            for name, write in (stored or {}).items()
            if name in slots and write.writer in slots[name].set_by and not value_problems(slots[name], write.value)
        }
        return cls(slots, valid)

    def written(self, values: Mapping[str, Json], writer: str, at: datetime) -> Self:
        """The state with all of the values, or a refusal for each one at fault. Only a subject's shows its value."""
        problems = [problem for name, value in values.items() for problem in self._refusals(name, value, writer)]
        if problems:
            raise Refused(*problems)
        whole = {name: int(value) for name, value in values.items() if self.slots[name].type is SlotType.INTEGER}
        new = {name: SlotWrite(value=value, writer=writer, at=at) for name, value in {**values, **whole}.items()}
        return type(self)(self.slots, {**self.writes, **new})

    def _refusals(self, name: str, value: Json, writer: str) -> Iterator[Problem]:
        path = format_path(("state", name))
        if name not in self.slots:
            yield Problem(Code.NOT_FOUND, f"There is no such slot.{did_you_mean(name, self.slots)}", path)
        elif writer not in self.slots[name].set_by:
            yield Problem(Code.FORBIDDEN, f"{writer} may not write this slot.", path)
        else:
            for problem in value_problems(self.slots[name], value):
                message = f"At {problem.path}: {problem.message}" if problem.path else problem.message
                yield Problem(problem.code, message, path)

    def value_at(self, path: str) -> Json:
        """The value of `slot` or `slot.field`. None if there is none: a null field counts as missing."""
        name, *fields = path.split(".")
        return dig(self.writes[name].value, fields) if name in self.writes else None

    def trusted_values(self) -> list[Json]:
        return [write.value for write in self.writes.values() if write.is_trusted]


def dig(value: Json, fields: list[str]) -> Json:
    for field in fields:
        value = value.get(field) if isinstance(value, dict) else None
    return value


def verifier_values(writes: Mapping[str, str], result: Json, arguments: Document) -> Document:
    """By slot, what a verifier's `writes` take from its tool's call. Raises if any of it is not there."""
    values = {}
    for slot, source in writes.items():
        origin, *fields = source.split(".")
        values[slot] = dig(result, fields) if origin == "result" else arguments.get(".".join(fields))
        if values[slot] is None:
            raise refusal(Code.INVALID, f"The verifier's call has no {source}.", format_path(("state", slot)))
    return values


def value_problems(slot: Slot, value: Json) -> list[Problem]:
    if problems := list(unstorable(value)):
        return problems
    if slot.type is SlotType.SUBJECT and value is not None:
        return shape_problems(slot.schema_ or {}, value)
    message = _fault(slot, value)
    return [Problem(Code.INVALID, message)] if message else []


def _fault(slot: Slot, value: Json) -> str | None:
    match slot.type:
        case SlotType.SUBJECT:
            return "Must not be null."
        case SlotType.BOOLEAN:
            return None if isinstance(value, bool) else "Must be true or false."
        case SlotType.ENUM:
            return None if value in (slot.values or []) else f"Must be one of: {', '.join(slot.values or [])}."
        case SlotType.INTEGER | SlotType.NUMBER:
            return _number_fault(slot, value)
        case SlotType.STRING | SlotType.EMAIL:
            return _text_fault(slot, value)


def _number_fault(slot: Slot, value: Json) -> str | None:
    if slot.type is SlotType.INTEGER and not (is_number(value) and value == int(value)):
        return "Must be a whole number."
    if not is_number(value):
        return "Must be a number."
    if slot.minimum is not None and value < slot.minimum:
        return f"Must be at least {slot.minimum}."
    if slot.maximum is not None and value > slot.maximum:
        return f"Must be at most {slot.maximum}."
    return None


def _text_fault(slot: Slot, value: Json) -> str | None:
    if not isinstance(value, str):
        return "Must be text."
    longest = MAX_SLOT_LENGTH if slot.max_length is None else slot.max_length
    if len(value) > longest:
        return f"The limit is {longest:,} characters."
    if len(value) < (slot.min_length or 0):
        return f"Must be at least {slot.min_length} characters."
    if slot.type is SlotType.EMAIL and not (len(value) <= _MAX_EMAIL and _EMAIL.fullmatch(value)):
        return "Must be one email address."
    if slot.pattern and not compiled(slot.pattern).search(value):
        return f"Must match {slot.pattern}."
    return None


def value_schema(slot: Slot) -> Document:
    if slot.type is SlotType.SUBJECT:
        return dict(slot.schema_ or {})
    keywords = {
        "type": "string" if slot.type in (SlotType.EMAIL, SlotType.ENUM) else slot.type.value,
        "format": "email" if slot.type is SlotType.EMAIL else None,
        "description": slot.description or None,
        "enum": slot.values,
        "minLength": slot.min_length,
        "maxLength": slot.max_length,
        "minimum": slot.minimum,
        "maximum": slot.maximum,
        "pattern": slot.pattern,
    }
    return {keyword: value for keyword, value in keywords.items() if value is not None}


def setter_schema(slot: Slot) -> Document:
    """The parameters of `set_<slot>`: one, named `value`."""
    properties = {"value": value_schema(slot)}
    return {"type": "object", "properties": properties, "required": ["value"], "additionalProperties": False}
