"""Many files, read as one declaration for each thing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from retinue.agents.saving import slug
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.documents.commands import SECTIONS
from retinue.documents.envelope import Declaration, read_document
from retinue.documents.kinds import KINDS
from retinue.documents.kinds.agent import BESIDE_CONFIG
from retinue.spec.config import NamedConfig
from retinue.spec.patch import assemble

MAX_SOURCES = 5_000


@dataclass(frozen=True)
class Source:
    path: str
    text: str


def read_sources(sources: Sequence[Source], overlays: Sequence[Sequence[Source]] = ()) -> list[Declaration]:
    """Return the files' declarations, each with an id, in the order in which they are applied.

    This is slow, so don't call it on the event loop or in a transaction.
    """
    if len(sources) + sum(map(len, overlays)) > MAX_SOURCES:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit is {MAX_SOURCES:,} documents at once.")
    merged: dict[tuple[str, str], Declaration] = {}
    problems: list[Problem] = []
    for layer in (sources, *overlays):
        for key, declaration in _read_layer(layer, problems).items():
            merged[key] = _overlaid(merged[key], declaration) if key in merged else declaration
    if problems:
        raise Refused(*problems)
    for declaration in merged.values():
        declaration.kind.prepare(declaration.fields)
    order = list(KINDS)
    return [merged[key] for key in sorted(merged, key=lambda key: (order.index(key[0]), key[1]))]


def _read_layer(sources: Sequence[Source], problems: list[Problem]) -> dict[tuple[str, str], Declaration]:
    found: dict[tuple[str, str], Declaration] = {}
    for source in sources:
        try:
            declaration = read_document(source.text, source.path)
            with declaration.locating():
                _refuse_foreign_document(declaration)
                name = _id_of(declaration)
                if first := found.get((declaration.kind.name, name)):
                    message = f'{first.origins[0].parsed.source} describes the {first.kind.noun} "{name}" too.'
                    raise refusal(Code.INVALID, message, "id")
            found[declaration.kind.name, name] = replace(declaration, id=name)
        except Refused as refused:
            problems += refused.problems
    return found


def _refuse_foreign_document(declaration: Declaration) -> None:
    """Refuse a file that doesn't look like ours, since any map could be an agent in the flat form.

    It is not skipped, because --prune would then delete what it meant.
    """
    known = {*NamedConfig.model_fields, *SECTIONS, *(path[0] for path in BESIDE_CONFIG)}
    unknown = [key for key in declaration.fields if key not in known]
    is_named = declaration.id is not None or "name" in declaration.fields
    if not declaration.origins[0].within and len(unknown) > (len(declaration.fields) / 2 if is_named else 0):
        message = (
            "This doesn't look like a Retinue document: it has no apiVersion, and an agent has no field "
            f'"{unknown[0][:60]}". Move it out of the folder, or name the files to read. '
            "`retinue import` reads other products' files."
        )
        raise refusal(Code.INVALID, message)


def _id_of(declaration: Declaration) -> str:
    if declaration.id is not None:
        return declaration.id
    if isinstance(name := declaration.fields.get("name"), str):
        return slug(name)
    raise refusal(Code.INVALID, "Give the agent's id, or its name.", "id")


def _overlaid(base: Declaration, overlay: Declaration) -> Declaration:
    below, above = (base.kind.leaves(declaration.fields) for declaration in (base, overlay))
    replaced = {path[:end] for path in above for end in range(1, len(path))}
    kept = {
        path: value
        for path, value in below.items()
        if path not in replaced and not any(path[:end] in above for end in range(1, len(path)))
    }
    return replace(base, fields=assemble(kept | above), origins=(*base.origins, *overlay.origins))
