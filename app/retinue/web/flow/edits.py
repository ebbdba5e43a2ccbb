"""What typing and the buttons of the Flow view do to the draft."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from itertools import pairwise

from retinue.agents.drafts.draft_edits import Seen, edit_draft, seen_document
from retinue.agents.drafts.drafts import stored_draft
from retinue.agents.heads import SavedAgent
from retinue.agents.managed import editable_agent
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path, format_path, is_within, parse_path
from retinue.core.data.validation import Value, validate
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.spec.diff import changed_leaves
from retinue.spec.flows.names import Declared, FlowName, as_map
from retinue.spec.flows.renaming import renamed
from retinue.spec.flows.routes import TARGETS
from retinue.spec.patch import leaves
from retinue.spec.units import EntryName
from retinue.web.flow.groups import Action, Group, value_at
from retinue.web.flow.inputs import ABSENT, Input
from retinue.web.flow.route_forms import new_target, route_names, routes_section
from retinue.web.flow.state_forms import PATTERNS, patterns_section, slot_names, slots_section, verifiers_section

_MAPS: tuple[Path, ...] = (("state",), ("verifiers",), ("routes",), PATTERNS)
_GONE = "This part of the flow has been removed, in another tab or by someone else."


class _FlowKey(Value):
    name: FlowName


class _AnyKey(Value):
    name: EntryName


def form_of(document: Document) -> Group:
    names = Declared.of(document)
    parts = [
        slots_section(names),
        verifiers_section(names),
        routes_section(document, names),
        patterns_section(document),
    ]
    return Group("section", (), "Flow", parts)


def change_flow(session: Session, actor: Actor, agent_id: str, seen: Seen, change: Callable[[Document], Path]) -> Path:
    """`change` edits the document that the page showed, in place, and says where it worked."""
    _, before = seen_document(session, actor, editable_agent(session, actor, agent_id), seen)
    after = deepcopy(before)
    place = change(after)
    edit_draft(session, actor, agent_id, seen, changed_leaves(before, after))
    return place


def keep_flow_typing(
    session: Session, actor: Actor, agent: SavedAgent, seen: Seen, texts: dict[str, str], bases: dict[str, str]
) -> dict[str, str]:
    """Take the texts of the controls inside a flow's maps, and return the others."""
    paths = {name: parse_path(name) for name in texts}
    inner = [name for name, path in paths.items() if any(is_within(path[:-1], outer) for outer in _MAPS)]
    if not inner:
        return texts
    saved, before = seen_document(session, actor, agent, seen)
    drafted = stored_draft(session, actor, agent)
    is_behind = (agent.revision, drafted.stamp) != (seen.revision, seen.stamp) and bases.keys() >= set(inner)
    if is_behind and not seen.carries_over:
        # The controls may have come from a draft that has been saved since. Each says what it held, so the newest
        # document will do, if it still has them.
        newest = replace(seen, revision=agent.revision)
        head, current = seen_document(session, actor, agent, newest)
        if _inputs(current).keys() >= {paths[name] for name in inner}:
            seen = newest
            saved = head
            before = current

    def with_texts(given: dict[str, str]) -> Document:
        document = deepcopy(before)
        for name in inner:
            _type(document, saved, paths[name], given[name])
        return document

    edits = changed_leaves(before, with_texts(texts))
    # What others wrote in the map's other controls is in both documents, so only these controls can overlap.
    earlier = leaves(with_texts(bases)) if is_behind else {}
    edit_draft(session, actor, agent.id, seen, edits, {path: earlier.get(path) for path in edits if is_behind})
    return {name: text for name, text in texts.items() if name not in inner}


def _inputs(document: Document) -> dict[Path, Input]:
    return {node.address: node for node in form_of(document).walk() if isinstance(node, Input)}


def _type(document: Document, seen: Document, address: Path, text: str) -> None:
    inputs = _inputs(document)
    if (control := inputs.get(address)) is None:
        raise refusal(Code.NOT_FOUND, _GONE, format_path(address))
    _put(document, control.path, control.read(text, value_at(seen, control.path)), control.owner)
    if address[-1] == "slot":  # Whether 5 is a number or text depends on the slot, so it is read again.
        for compared in (inputs.get((*address[:-1], check)) for check in ("eq", "in")):
            if compared and compared.text and compared.kind is not _inputs(document)[compared.address].kind:
                _type(document, seen, compared.address, compared.text)


def _put(document: Document, path: Path, value: Json, keep: Path) -> None:
    """ABSENT takes the value out, and with it each map below `keep` that this leaves empty."""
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
        _put(document, path[:-1], ABSENT, keep)


def group_at(document: Document, path: Path, offers: Callable[[Group], object]) -> Group:
    """Only what the form offers can be done."""
    for node in form_of(document).walk():
        if isinstance(node, Group) and node.path == path and offers(node):
            return node
    raise refusal(Code.NOT_FOUND, _GONE)


def _free_key(document: Document, path: Path, name: str) -> str:
    validate(_FlowKey if path in _MAPS else _AnyKey, {"name": name})
    if name in as_map(value_at(document, path)):
        raise refusal(Code.CONFLICT, f'"{name}" is there already.', "name")
    return name


def add_entry(document: Document, path: Path, name: str, kind: str) -> Path:
    adding = group_at(document, path, lambda group: group.adding).adding
    assert adding
    if adding.kinds and kind not in dict(adding.kinds):
        raise refusal(Code.INVALID, f"Must be one of {', '.join(dict(adding.kinds))}.", "kind")
    place = (*path, _free_key(document, path, name))
    _put(document, place, adding.make(kind), path)
    return place


def rename_entry(document: Document, path: Path, name: str) -> Path:
    group_at(document, path, lambda group: group.style == "entry")
    if name != path[1]:
        document.update(renamed(document, str(path[0]), str(path[1]), _free_key(document, path[:1], name)))
    return path[0], name


def act(document: Document, path: Path, op: str, kind: str) -> Path:
    def offers(group: Group) -> bool:
        offered: list[Action] = [*group.actions, *group.additions]
        return any((action.op, action.kind) == (op, kind) for action in offered)

    group_at(document, path, offers)
    node = value_at(document, path)
    match op:
        case "insert":
            return _insert(document, path, kind)
        case "remove":
            return _remove(document, path)
        case "raise":
            order = route_names(document)
            place = order.index(str(path[1]))
            order[place - 1 : place + 1] = order[place], order[place - 1]
            _put(document, ("router", "order"), order, ())
            return path
        case "retarget":
            target = {kind: node[kind]} if kind in as_map(node) else new_target(kind)
            _put(document, path, {key: v for key, v in as_map(node).items() if key not in TARGETS} | target, path)
            return (*path, kind)
        case "wrap":
            node = _wrapped(kind, node)
        case "unwrap":
            node = node["not"]
        case "switch":
            node = {kind: node["any" if kind == "all" else "all"]}
    _put(document, path, node, path)
    return path


def _wrapped(kind: str, node: Json) -> Json:
    return {kind: node if kind == "not" else [node]}


def _insert(document: Document, path: Path, kind: str) -> Path:
    leaf = {"slot": next(iter(slot_names(Declared.of(document))), ""), "set": True}
    new = leaf if kind == "leaf" else _wrapped(kind, leaf)
    node = value_at(document, path)
    if node is ABSENT or node is None:
        _put(document, path, new, path)
        return path
    key = next((key for key in ("all", "any") if isinstance(as_map(node).get(key), list)), None)
    parts = [*node[key], new] if key else [node, new]
    _put(document, path, {key or "all": parts}, path)
    return (*path, key or "all", len(parts) - 1)


def _remove(document: Document, path: Path) -> Path:
    """A group that loses its last condition stays, and is refused: no gate opens as a side effect."""
    while path[0] == "routes" and path[2:3] == ("when",) and path[-1] == "not":
        path = path[:-1]
    _put(document, path, ABSENT, path[:-1] if isinstance(path[-1], int) else path[:2])
    order = value_at(document, ("router", "order"))
    if path[:-1] == ("routes",) and isinstance(order, list):
        _put(document, ("router", "order"), [name for name in order if name != path[1]], ())
    return path[:-1]
