"""Ways to pass a publish check that leave what the agent can do today as it is."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from retinue.core.globs import Globs
from retinue.resolver.access import Access
from retinue.resolver.assessment import Assessment
from retinue.spec.access import AccessMode
from retinue.spec.patch import Leaves, Patch
from retinue.spec.tool_names import server_of
from retinue.spec.units import MAX_ENTRIES


@dataclass(frozen=True)
class Fix:
    """Edits to this agent, or another agent to publish first."""

    label: str
    patch: Patch = field(default_factory=Patch)
    agent_id: str | None = None


def selecting_available(access: Access) -> Iterator[Fix]:
    config, offer = access.config, access.offer
    available = {
        "tools": {name for name in offer.tools if name in access.catalog.programs},
        "skills": {*offer.skills},
        "mcp": {*offer.servers, *config.mcp.required},
    }
    # These lie dormant under `all`, and would change the selection.
    dormant = {"tools": "presets", "skills": "categories"}
    edits: Leaves = {}
    for section, names in available.items():
        policy = getattr(config, section)
        if policy.mode is AccessMode.ALL and len(names) <= MAX_ENTRIES:
            edits[section, "mode"] = (AccessMode.SELECTED if names else AccessMode.NONE).value
            if names:
                edits[section, "allowed"] = sorted(names)
                if section in dormant and getattr(policy, dormant[section]):
                    edits[section, dormant[section]] = None
    if edits:
        yield Fix("Select what is available now", Patch(edits))


def dropping_missing(assessment: Assessment) -> Iterator[Fix]:
    config, presets = assessment.access.config, assessment.access.catalog.presets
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
