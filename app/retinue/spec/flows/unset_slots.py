"""What a gate does for someone of whom the host and the verifiers have said nothing."""

from collections.abc import Iterator, Mapping
from enum import IntEnum

from retinue.core.data.canonical import Document
from retinue.core.data.paths import format_path
from retinue.core.problems import Code, Problem
from retinue.spec.config import AgentConfig
from retinue.spec.flows.conditions import AllOf, Condition, Leaf, Not, parts_of
from retinue.spec.flows.names import LLM
from retinue.spec.flows.slots import Slot


class _Verdict(IntEnum):
    """How a condition comes out while one slot is unset."""

    NO = 0
    YES = 1
    DEPENDS = 2  # On other slots.
    BY_ACCIDENT = 3  # It can hold only because `not` turns round a check that the missing value failed.


def undecided_slots(config: AgentConfig) -> Iterator[tuple[str, str]]:
    """Yield each route and trusted slot where the gate can open by accident while the slot is unset."""
    for route_name, route in sorted(config.routes.items()):
        if route.when is None:
            continue
        for name in sorted({leaf.slot for leaf in _leaves(route.when)}):
            if LLM not in config.state[name].set_by and _while_unset(route.when, name, True) is _Verdict.BY_ACCIDENT:
                yield route_name, name


def undecided_gates(config: AgentConfig) -> list[Problem]:
    return [
        Problem(
            Code.NOT_READY,
            f'The gate of "{route}" lets in someone whose "{slot}" is not set, since "not" holds for a missing value. '
            f'Say whether it should, with a check that "{slot}" is set, or is unset.',
            format_path(("routes", route, "when")),
        )
        for route, slot in undecided_slots(config)
    ]


def deciding(condition: Condition, name: str, opens: bool, wanted: bool = True) -> Document:
    """Return the condition as a document, in which each `not` over the slot says whether unset passes it."""
    if isinstance(condition, Leaf):
        document = _document(condition)
        if wanted or not _checks_value_of(condition, name):
            return document
        return {"all" if opens else "any": [{"slot": name, "set": opens}, document]}
    if not isinstance(condition, Not):
        key = "all" if isinstance(condition, AllOf) else "any"
        return {key: [deciding(part, name, opens, wanted) for part in parts_of(condition)]}
    if wanted and _checks_value_of(condition.not_, name):  # The usual case, as a person would write it.
        return {"any" if opens else "all": [{"slot": name, "set": not opens}, _document(condition)]}
    return {"not": deciding(condition.not_, name, opens, not wanted)}


def opens_to_strangers(condition: Condition | None, slots: Mapping[str, Slot], wanted: bool = True) -> bool:
    """Whether what the model writes may be enough to make the condition come out as `wanted`. It errs towards yes."""
    if condition is None:
        return True
    if isinstance(condition, Not):
        return opens_to_strangers(condition.not_, slots, not wanted)
    if isinstance(condition, Leaf):
        if LLM in slots[condition.slot].set_by and condition.provenance in (None, LLM):
            return True
        return (condition.set is False) == wanted
    parts = (opens_to_strangers(part, slots, wanted) for part in parts_of(condition))
    return all(parts) if isinstance(condition, AllOf) == wanted else any(parts)


def _while_unset(condition: Condition, name: str, wanted: bool) -> _Verdict:
    if isinstance(condition, Not):
        return _while_unset(condition.not_, name, not wanted)
    if isinstance(condition, Leaf):
        if condition.slot != name:
            return _Verdict.DEPENDS
        if not wanted and _checks_value_of(condition, name):
            return _Verdict.BY_ACCIDENT
        return _Verdict.YES if (condition.set is False) == wanted else _Verdict.NO
    parts = [_while_unset(part, name, wanted) for part in parts_of(condition)]
    decisive = _Verdict.NO if isinstance(condition, AllOf) == wanted else _Verdict.YES
    return decisive if decisive in parts else max(parts)


def _checks_value_of(condition: Condition, name: str) -> bool:
    if not isinstance(condition, Leaf) or condition.slot != name:
        return False
    return condition.has_eq or condition.in_ is not None or bool(condition.provenance or condition.max_age)


def _leaves(condition: Condition) -> Iterator[Leaf]:
    if isinstance(condition, Leaf):
        yield condition
    else:
        for part in parts_of(condition):
            yield from _leaves(part)


def _document(condition: Condition) -> Document:
    return condition.model_dump(mode="json", exclude_defaults=True)
