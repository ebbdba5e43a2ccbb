"""Whether a gate is open, and why: for the router, for the model and for staff."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import Field

from retinue.core.data.canonical import Json, canonical
from retinue.core.data.validation import Value
from retinue.spec.config import AgentConfig
from retinue.spec.flows.conditions import AllOf, AnyOf, Condition, Leaf, Not, parts_of
from retinue.spec.flows.state import SlotWrite, State
from retinue.spec.units import length_of

_ANY_TIME = datetime.fromtimestamp(0, UTC)


class _Check(NamedTuple):
    holds: bool
    words: str  # They follow "is", "must be" or "must not be".
    shows_constant: bool = False


def equal(a: Json, b: Json) -> bool:
    """As in JSON: 1 is 1.0, and neither is true."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(equal(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(equal, a, b))
    return isinstance(a, bool) == isinstance(b, bool) and bool(a == b)


def _checks(leaf: Leaf, write: SlotWrite | None, now: datetime) -> Iterator[_Check]:
    if leaf.set is not None:
        yield _Check(leaf.set == (write is not None), "set" if leaf.set else "unset")
    if leaf.has_eq:
        yield _Check(write is not None and equal(write.value, leaf.eq), canonical(leaf.eq), True)
    if leaf.in_ is not None:
        is_in = write is not None and any(equal(write.value, value) for value in leaf.in_)
        yield _Check(is_in, f"one of [{', '.join(map(canonical, leaf.in_))}]", True)
    if leaf.provenance:
        yield _Check(write is not None and write.writer == leaf.provenance, f"written by {leaf.provenance}")
    if leaf.max_age:
        yield _Check(write is not None and now - write.at <= length_of(leaf.max_age), f"at most {leaf.max_age} old")


def holds(condition: Condition | None, state: State, now: datetime) -> bool:
    match condition:
        case None:
            return True
        case Leaf():
            return all(check.holds for check in _checks(condition, state.writes.get(condition.slot), now))
        case AllOf():
            return all(holds(part, state, now) for part in condition.all)
        case AnyOf():
            return any(holds(part, state, now) for part in condition.any)
        case Not():
            return not holds(condition.not_, state, now)


def unmet(condition: Condition | None, state: State, now: datetime, wanted: bool = True) -> list[str]:
    """What keeps the gate closed, for the model. Empty exactly when it is open."""
    if condition is None or holds(condition, state, now) == wanted:
        return []
    if isinstance(condition, Leaf):
        return [_unmet_leaf(condition, state.writes.get(condition.slot), now, wanted)]
    if isinstance(condition, Not):
        return unmet(condition.not_, state, now, not wanted)
    reasons = [unmet(part, state, now, wanted) for part in parts_of(condition)]
    if isinstance(condition, AllOf) == wanted or len(reasons) == 1:
        return list(dict.fromkeys(reason for some in reasons for reason in some))
    return ["either " + " or ".join(f"({' and '.join(some)})" for some in reasons)]


def _unmet_leaf(leaf: Leaf, write: SlotWrite | None, now: datetime, wanted: bool) -> str:
    if write is None:
        return f"{leaf.slot} must be set" + (f" by {leaf.provenance}" if leaf.provenance else "")
    # Told that a value is, or is not, some constant, the model would learn about the value.
    hidden = "a value that the route takes" if wanted else "the value that it has"
    at_fault = (check for check in _checks(leaf, write, now) if check.holds != wanted)
    words = dict.fromkeys(hidden if check.shows_constant and write.is_trusted else check.words for check in at_fault)
    return f"{leaf.slot} must {'be' if wanted else 'not be'} {' and '.join(words)}"


def describe(condition: Condition | None) -> str:
    """The condition in words, with its constants. For staff."""
    if condition is None:
        return "always"
    if isinstance(condition, Leaf):
        words = [check.words for check in _checks(condition, None, _ANY_TIME)]
        return f"{condition.slot} is {', '.join(words[1:] if condition.set and words[1:] else words)}"
    if isinstance(condition, Not):
        return f"not ({describe(condition.not_)})"
    parts = (f"({describe(p)})" if isinstance(p, AllOf | AnyOf) else describe(p) for p in parts_of(condition))
    return (" and " if isinstance(condition, AllOf) else " or ").join(parts)


class Explanation(Value):
    """One node of a gate, as it stood at some moment. It shows values, so it is for staff and never for a model."""

    holds: bool = Field(description="Whether this node held.")
    text: str = Field(description="`all of`, `any of`, `not`, `always`, or a slot's checks in words.")
    reason: str = Field(default="", description="For a slot: what it held, and which checks failed.")
    parts: list["Explanation"] = Field(default=[], description="The nodes inside this one.")


def explain(condition: Condition | None, state: State, now: datetime) -> Explanation:
    if condition is None:
        return Explanation(holds=True, text=describe(None))
    verdict = holds(condition, state, now)
    if not isinstance(condition, Leaf):
        text = {AllOf: "all of", AnyOf: "any of", Not: "not"}[type(condition)]
        return Explanation(holds=verdict, text=text, parts=[explain(p, state, now) for p in parts_of(condition)])
    reason = "It is not set."
    if write := state.writes.get(condition.slot):
        age = max(0, int((now - write.at).total_seconds()))
        reason = f"It is {canonical(write.value)}, written by {write.writer} {age:,}s ago."
        if failed := [check.words for check in _checks(condition, write, now) if not check.holds]:
            reason += f" It must be {' and '.join(failed)}."
    return Explanation(holds=verdict, text=describe(condition), reason=reason)


def route_order(config: AgentConfig) -> list[str]:
    """Those in `router.order`, then the others by name."""
    return list(dict.fromkeys([*(n for n in config.router.order if n in config.routes), *sorted(config.routes)]))


@dataclass(frozen=True)
class Gate:
    route: str
    unmet: list[str]
    explanation: Explanation

    @property
    def is_open(self) -> bool:
        return self.explanation.holds


def gates(config: AgentConfig, state: State, now: datetime) -> list[Gate]:
    """Every route's, in order."""
    conditions = ((name, config.routes[name].when) for name in route_order(config))
    return [Gate(name, unmet(when, state, now), explain(when, state, now)) for name, when in conditions]


def open_routes(config: AgentConfig, state: State, now: datetime) -> list[str]:
    """In order: rules take the first, and a classifier chooses among them."""
    return [name for name in route_order(config) if holds(config.routes[name].when, state, now)]
