"""The gate of a route: checks of slots, combined with all, any and not."""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import MISSING, BeforeValidator, Field, JsonValue, StrictBool, ValidationInfo, model_validator

from retinue.core.data.paths import Path
from retinue.core.data.validation import Fault, Value, did_you_mean, raise_faults
from retinue.spec.flows.names import Declared, SlotRef, Writer, declared
from retinue.spec.units import MAX_ENTRIES, Duration

MAX_BRANCHES = 100


class Leaf(Value):
    """Checks of one slot, all of which must hold."""

    slot: SlotRef = Field(description="The slot's name.")
    set: StrictBool | None = Field(default=None, description="Whether it has a value.")
    eq: JsonValue = Field(default=MISSING, description="The value that it must have.")  # type: ignore[assignment]
    in_: list[JsonValue] | None = Field(
        default=None, alias="in", max_length=MAX_ENTRIES, description="Values, of which it must have one."
    )
    provenance: Writer | None = Field(default=None, description="Who must have written it.")
    max_age: Duration | None = Field(default=None, description="How long ago it may have been written.")

    @property
    def has_eq(self) -> bool:
        """`eq: null` is a check like any other."""
        return self.eq is not MISSING  # type: ignore[comparison-overlap]

    @model_validator(mode="after")
    def _checks_something(self, info: ValidationInfo) -> Self:
        raise_faults(self._faults(declared(info)))
        return self

    def _faults(self, names: Declared | None) -> Iterator[Fault]:
        needs_value = self.has_eq or self.in_ is not None or self.provenance or self.max_age
        if self.set is None and not needs_value:
            yield (), "A condition needs at least one check: set, eq, in, provenance or max_age."
        if self.set is False and needs_value:
            yield ("set",), "A slot that is not set has no value, writer or age to check."
        choices = names.slots[self.slot].get("values") if names else None
        if isinstance(choices, list) and choices:
            compared: list[tuple[Path, JsonValue]] = [(("in", n), value) for n, value in enumerate(self.in_ or [])]
            for path, value in [(("eq",), self.eq), *compared]:
                if isinstance(value, str) and value not in choices:
                    yield path, f'"{self.slot}" has no such value.{did_you_mean(value, map(str, choices))}'


class AllOf(Value):
    """Holds when each of its conditions does."""

    all: list["Condition"] = Field(min_length=1, max_length=MAX_BRANCHES, description="The conditions.")


class AnyOf(Value):
    """Holds when at least one of its conditions does."""

    any: list["Condition"] = Field(min_length=1, max_length=MAX_BRANCHES, description="The conditions.")


class Not(Value):
    """Holds when its condition does not."""

    not_: "Condition" = Field(alias="not", description="The condition.")


_COMBINATORS: dict[str, type[Value]] = {"all": AllOf, "any": AnyOf, "not": Not}


def _condition(value: object, info: ValidationInfo) -> object:
    if isinstance(value, Leaf | AllOf | AnyOf | Not):
        return value
    if not isinstance(value, dict):
        raise ValueError("Must be a map: all, any, not, or a slot with its checks.")
    key = next((key for key in _COMBINATORS if key in value), None)
    if key and len(value) > 1:
        raise ValueError(f'"{key}" must be the only key of its condition.')
    return (_COMBINATORS[key] if key else Leaf).model_validate(value, context=info.context)


Condition = Annotated[Leaf | AllOf | AnyOf | Not, BeforeValidator(_condition)]

for _kind in _COMBINATORS.values():
    _kind.model_rebuild()


def parts_of(condition: AllOf | AnyOf | Not) -> list[Condition]:
    if isinstance(condition, Not):
        return [condition.not_]
    return condition.all if isinstance(condition, AllOf) else condition.any
