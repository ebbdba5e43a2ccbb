"""What a conversation may hold about its visitor and their request."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, StrictInt, model_validator

from retinue.core.data.validation import NOT_BLANK, Fault, Value, raise_faults
from retinue.spec.calls import is_number
from retinue.spec.flows.names import LLM, MAX_DECLARED, Writer
from retinue.spec.flows.shapes import Shape
from retinue.spec.flows.texts import Pattern
from retinue.spec.units import MAX_ENTRIES

MAX_SLOT_LENGTH = 16_000


class SlotType(StrEnum):
    """What a slot holds. A `subject` says who or what the conversation is about, and the model never writes one."""

    STRING = "string"
    EMAIL = "email"
    ENUM = "enum"
    INTEGER = "integer"
    NUMBER = "number"
    BOOLEAN = "boolean"
    SUBJECT = "subject"


CONSTRAINTS = {
    "values": (SlotType.ENUM,),
    "min_length": (SlotType.STRING,),
    "max_length": (SlotType.STRING, SlotType.EMAIL),
    "minimum": (SlotType.INTEGER, SlotType.NUMBER),
    "maximum": (SlotType.INTEGER, SlotType.NUMBER),
    "pattern": (SlotType.STRING,),
    "schema": (SlotType.SUBJECT,),
}


def _number(value: object) -> object:
    if not is_number(value):
        raise ValueError("Must be a number.")
    return value


Number = Annotated[int | float, BeforeValidator(_number)]
_Length = Annotated[StrictInt, Field(ge=0, le=MAX_SLOT_LENGTH)]


class Slot(Value):
    """One named value of a conversation's state."""

    type: SlotType = Field(description="What it holds.")
    set_by: list[Writer] = Field(
        default=[LLM], max_length=MAX_DECLARED, description="Who may write it: `llm`, `host` or `verifier:<id>`."
    )
    description: str = Field(default="", max_length=2_000, description="What it means. The model reads this.")
    values: list[Annotated[str, Field(max_length=512), NOT_BLANK]] | None = Field(
        default=None, max_length=MAX_ENTRIES, description="The values of an enum."
    )
    min_length: _Length | None = Field(default=None, description="The fewest characters of a string.")
    max_length: _Length | None = Field(default=None, description="The most characters of a string or an email.")
    minimum: Number | None = Field(default=None, description="The least that an integer or a number may be.")
    maximum: Number | None = Field(default=None, description="The most that an integer or a number may be.")
    pattern: Pattern | None = Field(default=None, description="An RE2 pattern that is searched for in a string.")
    schema_: Shape | None = Field(default=None, alias="schema", description="The shape of a subject.")
    order: StrictInt | None = Field(default=None, description="Its place where slots are listed. Routing ignores it.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        raise_faults(self._faults())
        return self

    def _faults(self) -> Iterator[Fault]:
        for name, types in CONSTRAINTS.items():
            if self.type not in types and getattr(self, "schema_" if name == "schema" else name) is not None:
                yield (name,), f"This applies only to a slot of type {' or '.join(types)}, not {self.type}."
        if self.type is SlotType.ENUM and not self.values:
            yield ("values",), "An enum needs at least one value."
        if self.type is SlotType.SUBJECT and LLM in self.set_by:
            at = ("set_by", self.set_by.index(LLM)) if "set_by" in self.model_fields_set else ("set_by",)
            yield at, "The model may never write a subject. Name host or verifier:<id> as its writer."
        for low, high in (("min_length", "max_length"), ("minimum", "maximum")):
            least = getattr(self, low)
            most = getattr(self, high)
            if least is not None and most is not None and least > most:
                yield (high,), f"Must be at least {low}, which is {least}."
