"""Renaming a slot, a verifier or a route together with all that refers to it. The document need not be valid."""

import re
from copy import deepcopy

from retinue.core.data.canonical import Document, Json
from retinue.spec.flows.names import as_map, verifier_writer
from retinue.spec.flows.texts import PLACEHOLDER


def renamed(document: Document, section: str, old: str, new: str) -> Document:
    document = deepcopy(document)
    _rename_key(as_map(document.get(section)), old, new)
    if section == "state":
        _follow_slot(document, old, new)
    elif section == "verifiers":
        before = verifier_writer(old)
        after = verifier_writer(new)
        for slot in _entries(document.get("state")):
            _replace(slot, "set_by", before, after)
        for leaf in _leaves(document):
            _replace(leaf, "provenance", before, after)
    else:
        _replace(as_map(document.get("router")), "order", old, new)
    return document


def _follow_slot(document: Document, old: str, new: str) -> None:
    def in_placeholder(found: re.Match[str]) -> str:
        is_it = found[2] and found[2].partition(".")[0] == old
        return f"{{{new}{found[2].removeprefix(old)}}}" if is_it else found[0]

    verifiers = _entries(document.get("verifiers"))
    routes = _entries(document.get("routes"))
    for leaf in _leaves(document):
        _replace(leaf, "slot", old, new)
    for verifier in verifiers:
        _replace(verifier, "email_slot", old, new)
        _rename_key(as_map(verifier.get("writes")), old, new)
        _rename_key(as_map(verifier.get("claims")), old, new)
    for route in routes:
        if isinstance(route.get("task"), str):
            route["task"] = PLACEHOLDER.sub(in_placeholder, route["task"])
    binders = [*routes, *_entries(as_map(document.get("tools")).get("resources"))]
    for binds in [*(as_map(b.get("bind")) for b in binders), *(as_map(v.get("inputs")) for v in verifiers)]:
        for name, bind in binds.items():
            if isinstance(bind, str) and bind.split(".")[:2] == ["state", old]:
                binds[name] = ".".join(["state", new, *bind.split(".")[2:]])


def _entries(section: Json) -> list[Document]:
    return [as_map(entry) for entry in as_map(section).values()]


def _leaves(document: Document) -> list[Document]:
    nodes = [as_map(route.get("when")) for route in _entries(document.get("routes"))]
    for node in nodes:  # Which grows as it is walked.
        for inner in filter(None, map(node.get, ("all", "any", "not"))):
            nodes.extend(map(as_map, inner if isinstance(inner, list) else [inner]))
    return nodes


def _rename_key(entries: Document, old: str, new: str) -> None:
    if old in entries:
        entries[new] = entries.pop(old)


def _replace(holder: Document, key: str, old: str, new: str) -> None:
    if isinstance(holder.get(key), list):
        holder[key] = [new if item == old else item for item in holder[key]]
    elif holder.get(key) == old:
        holder[key] = new
