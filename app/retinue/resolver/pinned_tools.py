"""A tool as a version pinned it, held against the tool as it is now."""

from dataclasses import replace

from retinue.agents.versions.pins import PinnedTool
from retinue.catalog.entries import Risk, Tool
from retinue.core.data.canonical import Document, Json, same

# These words of a schema decide nothing about what it accepts.
_NOTES = frozenset(("description", "title", "default", "examples", "deprecated", "$comment", "$schema"))
_LOWER_BOUNDS = frozenset(("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"))
_UPPER_BOUNDS = frozenset(("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"))
_SCHEMAS_BY_NAME = ("properties", "$defs", "definitions")


def as_pinned(tool: Tool, pin: PinnedTool) -> Tool | None:
    """Return the tool with its pinned definition, or None if it can't be called in that way any more."""
    if pin.parameters is None or pin.description is None:
        return tool if tool.source == "builtin" else None
    if pin == PinnedTool.of(tool):
        return tool
    if not accepts(tool.parameters, pin.parameters):
        return None
    pinned = replace(tool, description=pin.description, parameters=pin.parameters)
    if tool.server is None or tool.classified_by_admin:
        return pinned
    # A server may raise the risk of its tool at once. Lowering it would drop an approval, so that waits for a publish.
    risk = max(tool.risk, pin.risk or tool.risk, key=list(Risk).index)
    return replace(pinned, risk=risk, classified=tool.classified and pin.risk is not None)


def accepts(new: Json, old: Json) -> bool:
    """Tell whether a schema takes all arguments that an older one described. When in doubt, it does not."""
    if not (isinstance(new, dict) and isinstance(old, dict)):
        return new is True or old is False or new == {} or same(new, old)
    for word in _SCHEMAS_BY_NAME:
        had = old.get(word, {})
        has = new.get(word, {})
        if not (isinstance(had, dict) and isinstance(has, dict)):
            return same(new, old)
        # An argument that is gone would be ignored or refused. Either way the call wouldn't do what it says.
        if not all(name in has and accepts(has[name], part) for name, part in had.items()):
            return False
    return all(_admits(word, new[word], old) for word in new.keys() - _NOTES - {*_SCHEMAS_BY_NAME})


def _admits(word: str, value: Json, old: Document) -> bool:
    """Tell whether one constraint of the new schema holds for all that the old schema allowed."""
    had = old.get(word)
    if word in old and same(value, had):
        return True
    if word == "required":
        return _is_among(value, had or [])
    if word == "additionalProperties" and value is False:
        return had is None and bool(old.get("properties"))  # The model was told of no others.
    if word in ("items", "additionalProperties"):
        return accepts(value, old.get(word, True))
    if word == "anyOf" and isinstance(value, list):
        branches = _listed(had or [old])
        return all(any(accepts(option, branch) for option in value) for branch in branches)
    if had is None:
        return False
    if word == "type":
        types = _listed(value)
        return _is_among(had, [*types, "integer"] if "number" in types else types)
    if word == "enum":
        return _is_among(had, value)
    if word in ("allOf", "oneOf") and len(_listed(value)) == len(_listed(had)):
        return all(map(accepts, _listed(value), _listed(had)))
    if isinstance(value, int | float) and isinstance(had, int | float):
        return (word in _LOWER_BOUNDS and value <= had) or (word in _UPPER_BOUNDS and value >= had)
    return False


def _listed(value: Json) -> list[Json]:
    return value if isinstance(value, list) else [value]


def _is_among(some: Json, others: Json) -> bool:
    return all(any(same(one, other) for other in _listed(others)) for one in _listed(some))
