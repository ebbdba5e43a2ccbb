"""Turns the typing and the buttons of the Flow view into edits. Only what its forms offer is done."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace

from retinue.agents.drafts.draft_edits import Seen, edit_draft, seen_document
from retinue.agents.drafts.drafts import stored_draft
from retinue.agents.heads import SavedAgent
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document
from retinue.core.data.paths import Path, format_path, is_within, parse_path
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.spec.diff import changed_leaves
from retinue.spec.flows import editing
from retinue.spec.flows.editing import NAMED_MAPS, Operation, put, value_at
from retinue.spec.flows.names import Declared
from retinue.spec.patch import leaves
from retinue.web.flow.groups import Action, Group
from retinue.web.flow.inputs import Input
from retinue.web.flow.route_forms import routes_section
from retinue.web.flow.state_forms import patterns_section, slots_section, verifiers_section

_GONE = "This part of the flow has been removed, in another tab or by someone else."


def form_of(document: Document) -> Group:
    names = Declared.of(document)
    parts = [
        slots_section(names),
        verifiers_section(names),
        routes_section(document, names),
        patterns_section(document),
    ]
    return Group("section", (), "Flow", parts)


def keep_flow_typing(
    session: Session, actor: Actor, agent: SavedAgent, seen: Seen, texts: dict[str, str], bases: dict[str, str]
) -> dict[str, str]:
    """Take the texts of the controls inside a flow's maps, and return the others."""
    paths = {name: parse_path(name) for name in texts}
    inner = [name for name, path in paths.items() if any(is_within(path[:-1], outer) for outer in NAMED_MAPS)]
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
    put(document, control.path, control.read(text, value_at(seen, control.path)), control.owner)
    if address[-1] == "slot":  # Whether 5 is a number or text depends on the slot, so it is read again.
        for compared in (inputs.get((*address[:-1], check)) for check in ("eq", "in")):
            if compared and compared.text and compared.kind is not _inputs(document)[compared.address].kind:
                _type(document, seen, compared.address, compared.text)


def group_at(document: Document, path: Path, offers: Callable[[Group], object]) -> Group:
    """Return the group at the path, and refuse unless its form offers what is asked."""
    for node in form_of(document).walk():
        if isinstance(node, Group) and node.path == path and offers(node):
            return node
    raise refusal(Code.NOT_FOUND, _GONE)


def add_entry(document: Document, path: Path, name: str, kind: str) -> Path:
    adding = group_at(document, path, lambda group: group.adding).adding
    assert adding
    if adding.kinds and kind not in dict(adding.kinds):
        raise refusal(Code.INVALID, f"Must be one of {', '.join(dict(adding.kinds))}.", "kind")
    return editing.add_entry(document, path, name, adding.make(kind))


def rename_entry(document: Document, path: Path, name: str) -> Path:
    group_at(document, path, lambda group: group.style == "entry")
    return editing.rename_entry(document, path, name)


def act(document: Document, path: Path, op: str, kind: str) -> Path:
    def offers(group: Group) -> bool:
        offered: list[Action] = [*group.actions, *group.additions]
        return any((action.op, action.kind) == (op, kind) for action in offered)

    group_at(document, path, offers)
    return editing.restructure(document, path, Operation(op), kind)
