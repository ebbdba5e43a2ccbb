"""What an agent says about calls to its tools."""

import re
from enum import StrEnum
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, JsonValue, StrictBool, ValidationInfo, model_validator

from retinue.core.data.canonical import same
from retinue.core.data.paths import parse_path
from retinue.core.data.patterns import compiled
from retinue.core.data.validation import Value
from retinue.core.problems import Refused
from retinue.spec.flows.names import SLOT_PATH, declared
from retinue.spec.units import Duration, DurationText, EntryName, Names, Rate


class ToolPermission(StrEnum):
    """Whether a person is asked before each call."""

    ALWAYS_ALLOW = "always_allow"
    ALWAYS_ASK = "always_ask"


class Constant(Value):
    const: JsonValue = Field(description="The argument's value.")


def _bind(value: object, info: ValidationInfo) -> object:
    if isinstance(value, dict | Constant):
        return Constant.model_validate(value)
    if not (isinstance(value, str) and len(value) <= 512 and re.fullmatch(rf"state\.{SLOT_PATH}|route\..+", value)):
        raise ValueError("Must be state.<slot>, state.<slot>.<field>, route.<name> or {const: value}.")
    if (names := declared(info)) and (path := state_path(value)):
        names.check_path(path)
    return value


Bind = Annotated[Constant | str, BeforeValidator(_bind)]


def state_path(bind: Constant | str) -> str | None:
    """`customer.id` of `state.customer.id`."""
    return bind.removeprefix("state.") if isinstance(bind, str) and bind.startswith("state.") else None


def route_name(bind: Constant | str) -> str | None:
    """`customer_id` of `route.customer_id`, which the route that dispatched the agent must bind."""
    return bind.removeprefix("route.") if isinstance(bind, str) and bind.startswith("route.") else None


def same_bind(a: Bind, b: Bind) -> bool:
    return same(a.const, b.const) if isinstance(a, Constant) and isinstance(b, Constant) else a == b


class ToolResource(Value):
    bind: dict[EntryName, Bind] = Field(default={}, description="Arguments that the model neither sees nor sets.")
    permission: ToolPermission | None = Field(default=None, description="By default only destructive tools ask.")
    approval_timeout: Duration = Field(default=DurationText("1h"), description="When a question expires as a no.")
    asker_may_approve: StrictBool = Field(
        default=False, description="Whether the person who asks in the chat may approve a call, as staff may."
    )


class Comparator(StrEnum):
    """How an argument is held against a value."""

    EQ = "eq"
    NE = "ne"
    IN = "in"
    NOT_IN = "not_in"
    GT = "gt"
    GTE = "gte"
    LT = "lt"
    LTE = "lte"
    MATCHES = "matches"


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


class ArgumentCondition(Value):
    """One check of a call's arguments."""

    argument: EntryName = Field(description="Its name, or a path such as `order.total`.")
    op: Comparator = Field(description="The check. `matches` searches text with an RE2 pattern.")
    value: JsonValue = Field(description="What it is held against.")

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        try:
            parse_path(self.argument)
        except Refused:
            raise ValueError("Write the argument like amount, order.total or items[0].") from None
        if self.op in (Comparator.IN, Comparator.NOT_IN):
            if not isinstance(self.value, list):
                raise ValueError(f"{self.op} needs a list as its value.")
        elif self.op is Comparator.MATCHES:
            if not isinstance(self.value, str):
                raise ValueError("matches needs a pattern as its value.")
            compiled(self.value)
        elif self.op not in (Comparator.EQ, Comparator.NE) and not is_number(self.value):
            raise ValueError(f"{self.op} needs a number as its value.")
        return self


class CallAction(StrEnum):
    """What a policy does to a call. `allow` only spares a destructive tool its default question."""

    ALLOW = "allow"
    BLOCK = "block"
    REQUIRE_APPROVAL = "require_approval"
    RATE_LIMIT = "rate_limit"


class CallPolicy(Value):
    """A rule for the calls whose tool and arguments match."""

    tools: Names = Field(min_length=1, description="Names or globs.")
    action: CallAction = Field(description="What happens to such a call.")
    when: list[ArgumentCondition] = Field(default=[], max_length=50, description="All of these must hold.")
    rate: Rate | None = Field(default=None, description="For `rate_limit`: counted over all of the agent's runs.")
    reason: str = Field(default="", max_length=500, description="Told to the model, or shown to the approver.")

    @model_validator(mode="after")
    def _rate_fits_action(self) -> Self:
        if (self.rate is None) == (self.action is CallAction.RATE_LIMIT):
            raise ValueError("A rate_limit needs a rate, and no other action takes one.")
        return self
