"""Changing the structure of a flow in a document, in place. The document need not be valid.

A change returns the path at which it worked. None opens a gate as a side effect.
"""

from enum import StrEnum
from itertools import pairwise

from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path
from retinue.core.data.validation import Value, validate
from retinue.core.problems import Code, refusal
from retinue.spec.flows.names import Declared, FlowName, as_map
from retinue.spec.flows.renaming import renamed
from retinue.spec.flows.routes import TARGETS
from retinue.spec.units import EntryName

PATTERNS = ("publish", "output_filter", "patterns")
NAMED_MAPS: tuple[Path, ...] = (("state",), ("verifiers",), ("routes",), PATTERNS)


class Operation(StrEnum):
    INSERT = "insert"  # Add a condition to a gate.
    REMOVE = "remove"
    RAISE = "raise"  # Have a route tried one place earlier.
    RETARGET = "retarget"  # Give a route another kind of target.
    WRAP = "wrap"  # Put a condition inside `all`, `any` or `not`.
    UNWRAP = "unwrap"  # Take a condition out of its `not`.
    SWITCH = "switch"  # Turn `all` into `any`, or back.


class Absent:
    """A value that is not there, which for `eq` and `const` is something else than null."""


ABSENT = Absent()


class _FlowKey(Value):
    name: FlowName


class _AnyKey(Value):
    name: EntryName


def value_at(value: Json, path: Path) -> Json:
    for step in path:
        if isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            value = as_map(value).get(step, ABSENT) if isinstance(step, str) else ABSENT
    return value


def put(document: Document, path: Path, value: Json, keep: Path) -> None:
    """Set a value. ABSENT takes it out, and with it each map below `keep` that this leaves empty."""
    holder: Json = document
    for step, inner in pairwise(path):
        if not isinstance(value_at(holder, (step,)), list if isinstance(inner, int) else dict):
            holder[step] = {}
        holder = holder[step]
    if value is not ABSENT:
        holder[path[-1]] = value
        return
    if value_at(holder, path[-1:]) is not ABSENT:
        del holder[path[-1]]
    if not holder and len(path) - 1 > len(keep):
        put(document, path[:-1], ABSENT, keep)


def new_target(kind: str) -> Document:
    return {kind: "" if kind == "agent" else {}}


def route_names(document: Document) -> list[str]:
    """Return the routes in the order in which the router tries them."""
    routes = as_map(document.get("routes"))
    order = value_at(document, ("router", "order"))
    first = [name for name in map(str, order) if name in routes] if isinstance(order, list) else []
    return list(dict.fromkeys([*first, *sorted(routes)]))


def slot_names(names: Declared) -> list[str]:
    """Return the slots by their `order`, and then by name."""
    places = {name: slot["order"] for name, slot in names.slots.items() if isinstance(slot.get("order"), int)}
    return sorted(names.slots, key=lambda name: (name not in places, places.get(name, 0), name))


def add_entry(document: Document, path: Path, name: str, value: Json) -> Path:
    place = (*path, _free_key(document, path, name))
    put(document, place, value, path)
    return place


def rename_entry(document: Document, path: Path, name: str) -> Path:
    """Rename a slot, a verifier or a route, and all that refers to it."""
    if name != path[1]:
        document.update(renamed(document, str(path[0]), str(path[1]), _free_key(document, path[:1], name)))
    return path[0], name


def restructure(document: Document, path: Path, op: Operation, kind: str) -> Path:
    """Apply the operation to the node at `path`. `kind` names the target or the group that it makes."""
    node = value_at(document, path)
    match op:
        case Operation.INSERT:
            return _insert(document, path, kind)
        case Operation.REMOVE:
            return _remove(document, path)
        case Operation.RAISE:
            order = route_names(document)
            place = order.index(str(path[1]))
            order[place - 1 : place + 1] = order[place], order[place - 1]
            put(document, ("router", "order"), order, ())
            return path
        case Operation.RETARGET:
            target = {kind: node[kind]} if kind in as_map(node) else new_target(kind)
            put(document, path, {key: v for key, v in as_map(node).items() if key not in TARGETS} | target, path)
            return (*path, kind)
        case Operation.WRAP:
            node = _wrapped(kind, node)
        case Operation.UNWRAP:
            node = node["not"]
        case Operation.SWITCH:
            node = {kind: node["any" if kind == "all" else "all"]}
    put(document, path, node, path)
    return path


def _free_key(document: Document, path: Path, name: str) -> str:
    validate(_FlowKey if path in NAMED_MAPS else _AnyKey, {"name": name})
    if name in as_map(value_at(document, path)):
        raise refusal(Code.CONFLICT, f'"{name}" is there already.', "name")
    return name


def _wrapped(kind: str, node: Json) -> Json:
    return {kind: node if kind == "not" else [node]}


def _insert(document: Document, path: Path, kind: str) -> Path:
    leaf = {"slot": next(iter(slot_names(Declared.of(document))), ""), "set": True}
    new = leaf if kind == "leaf" else _wrapped(kind, leaf)
    node = value_at(document, path)
    if node is ABSENT or node is None:
        put(document, path, new, path)
        return path
    key = next((key for key in ("all", "any") if isinstance(as_map(node).get(key), list)), None)
    parts = [*node[key], new] if key else [node, new]
    put(document, path, {key or "all": parts}, path)
    return (*path, key or "all", len(parts) - 1)


def _remove(document: Document, path: Path) -> Path:
    """A group that loses its last condition stays, and is refused: no gate opens as a side effect."""
    while path[0] == "routes" and path[2:3] == ("when",) and path[-1] == "not":
        path = path[:-1]
    put(document, path, ABSENT, path[:-1] if isinstance(path[-1], int) else path[:2])
    order = value_at(document, ("router", "order"))
    if path[:-1] == ("routes",) and isinstance(order, list):
        put(document, ("router", "order"), [name for name in order if name != path[1]], ())
    return path[:-1]
