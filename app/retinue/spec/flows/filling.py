"""Putting a conversation's values into tasks and bound arguments. A refusal names all that is missing."""

import re
from collections.abc import Mapping

from retinue.core.data.canonical import Document, Json, canonical
from retinue.core.problems import Code, Problem, Refused
from retinue.spec.calls import Bind, Constant, route_name, state_path
from retinue.spec.flows.state import State
from retinue.spec.flows.texts import PLACEHOLDER, placeholders


def fill(template: str, state: State) -> str:
    """In one pass, so braces in a value stay text."""
    if missing := [path for path in placeholders(template) if state.value_at(path) is None]:
        raise Refused(*(Problem(Code.NOT_READY, f"The task needs {{{path}}}, which is not set.") for path in missing))

    def text(found: re.Match[str]) -> str:
        value = found[1] or state.value_at(found[2])
        return value if isinstance(value, str) else canonical(value)

    return PLACEHOLDER.sub(text, template)


def resolve_bind(bind: Bind, state: State, routed: Mapping[str, Json]) -> Json:
    """`routed` is what the route that dispatched this agent bound."""
    if isinstance(bind, Constant):
        return bind.const
    if (path := state_path(bind)) and (value := state.value_at(path)) is not None:
        return value
    if (name := route_name(bind)) and name in routed:
        return routed[name]
    reason = "is not set" if path else "no route has provided"
    raise Refused(Problem(Code.NOT_READY, f"This needs {bind}, which {reason}."))


def resolve_binds(binds: Mapping[str, Bind], state: State, routed: Mapping[str, Json]) -> Document:
    values = {}
    problems = []
    for name, bind in binds.items():
        try:
            values[name] = resolve_bind(bind, state, routed)
        except Refused as refused:
            problems += refused.problems
    if problems:
        raise Refused(*dict.fromkeys(problems))
    return values
