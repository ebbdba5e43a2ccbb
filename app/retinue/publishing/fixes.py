"""Ways to pass a publish check. None gives the agent anything that a person did not choose."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from retinue.core.data.globs import Globs
from retinue.resolver.access import Access
from retinue.resolver.assessment import Assessment
from retinue.resolver.bypasses import Bypass
from retinue.spec.access import AccessMode
from retinue.spec.config import AgentConfig
from retinue.spec.flows.unset_slots import deciding, undecided_slots
from retinue.spec.patch import Leaves, Patch
from retinue.spec.tool_names import server_of


@dataclass(frozen=True)
class Fix:
    """Edits to this agent, or another agent to publish first."""

    label: str
    patch: Patch = field(default_factory=Patch)
    agent_id: str | None = None


def choosable(access: Access) -> dict[str, list[str]]:
    """Return, for each section that takes all, the names of what the agent gets that way."""
    tools = sorted(access.offer.tools)
    available = {
        "tools": [name for name in tools if name in access.catalog.programs],
        "mcp": [name for name in tools if name not in access.catalog.programs],
        "skills": sorted(access.offer.skills),
    }
    config = access.config
    return {section: names for section, names in available.items() if getattr(config, section).mode is AccessMode.ALL}


def choosing(access: Access, chosen: Collection[tuple[str, str]] = ()) -> Patch:
    """Return the edits that leave each section that takes all with only what is chosen, by section and name."""
    config = access.config
    edits: Leaves = {}
    for section, available in choosable(access).items():
        names = [name for name in available if (section, name) in chosen]
        if section == "mcp" and config.mcp.required:
            # A required server must stay on offer. It needn't give a tool.
            edits["mcp", "limited"] = list(dict.fromkeys([*config.mcp.limited, *config.mcp.required]))
            names += [server for server in config.mcp.required if server not in map(server_of, names)]
        edits[section, "mode"] = (AccessMode.SELECTED if names else AccessMode.NONE).value
        if not names:
            continue
        edits[section, "allowed"] = names
        # These lie dormant under `all`, and would add to the choice.
        if section == "tools" and config.tools.presets:
            edits["tools", "presets"] = None
        if section == "skills" and config.skills.categories:
            edits["skills", "categories"] = None
        if section == "tools" and config.mcp.mode is AccessMode.SELECTED:
            edits["tools", "allowed"] = [*names, *(name for name in config.tools.allowed if "__" in name)]
    return Patch(edits)


def starting_from_nothing(access: Access) -> Iterator[Fix]:
    if patch := choosing(access):
        yield Fix("Start with none", patch)


def denying(config: AgentConfig, found: list[Bypass]) -> Iterator[Fix]:
    """Offer to deny the agent the tools that its routes guard.

    A route's sub-agent is not under its router's denies, so it keeps them.
    """
    if own := [bypass.tool for bypass in found if bypass.through is None]:
        denied = dict.fromkeys([*config.tools.disabled, *own])
        yield Fix("Deny them to this agent", Patch({("tools", "disabled"): list(denied)}))


def deciding_unset(config: AgentConfig) -> Iterator[Fix]:
    """Offer both answers for the first gate that needs one. The next gate's follow once that is settled."""
    first = next(undecided_slots(config), None)
    if first is None:
        return
    route, slot = first
    gate = config.routes[route].when
    assert gate
    routes = config.document()["routes"]
    for opens, label in ((False, f'Keep them out of "{route}"'), (True, f'Let them into "{route}"')):
        decided = routes[route] | {"when": deciding(gate, slot, opens)}
        yield Fix(f'{label} while "{slot}" is not set', Patch({("routes",): routes | {route: decided}}))


def dropping_missing(assessment: Assessment) -> Iterator[Fix]:
    config = assessment.access.config
    presets = assessment.access.catalog.presets
    edits: Leaves = {}
    for chosen in assessment.capabilities:
        policy = getattr(config, chosen.section)
        required = config.mcp.required if chosen.section == "mcp" else ()
        missing = {*chosen.missing} - {*required}
        kept = [
            name for name in policy.allowed if (server_of(name) if chosen.section == "mcp" else name) not in missing
        ]
        # With no names left, the categories alone would select more.
        widens = chosen.section == "skills" and policy.categories and not kept
        if policy.mode is AccessMode.SELECTED and kept != policy.allowed and not widens:
            edits[chosen.section, "allowed"] = kept
    kept = [name for name in config.tools.presets if any(map(Globs([name]).__contains__, presets))]
    if config.tools.mode is AccessMode.SELECTED and kept != config.tools.presets:
        edits["tools", "presets"] = kept
    if edits:
        yield Fix("Deselect what is missing", Patch(edits))
