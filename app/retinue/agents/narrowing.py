"""Keeps an edit that takes something away from giving the agent tools or skills that it did not have."""

from typing import TypeVar

from retinue.catalog.current import Catalog, current_catalog
from retinue.catalog.entries import ServerEntry
from retinue.catalog.mcp.selection import ToolSelection
from retinue.core.data.globs import Globs
from retinue.core.db import Session
from retinue.spec.access import AccessMode, SkillPolicy
from retinue.spec.config import AgentConfig, parse_config
from retinue.spec.flows.references import ReferenceKind, references
from retinue.spec.patch import Leaves, Patch

C = TypeVar("C", bound=AgentConfig)

EXTENDED = (("mcp", "limited"), ("tools", "disabled"), ("skills", "disabled"))  # The lists that a save may add to.


def without_side_gains(session: Session, before: AgentConfig, after: C) -> C:
    """Return `after`, with the limits and denies that keep out what the edit would let in without asking for it."""
    if all(getattr(before, name) == getattr(after, name) for name in ("tools", "skills", "mcp", "verifiers")):
        return after
    catalog = current_catalog(session)
    edits: Leaves = {}
    if servers := _opened_servers(catalog, before, after):
        edits["mcp", "limited"] = [*after.mcp.limited, *servers]
    if tools := _unguarded_tools(catalog, before, after):
        edits["tools", "disabled"] = [*after.tools.disabled, *tools]
    if skills := _unfiltered_skills(catalog, before.skills, after.skills):
        edits["skills", "disabled"] = [*after.skills.disabled, *skills]
    return parse_config(type(after), Patch(edits).apply(after.document())) if edits else after


def _opened_servers(catalog: Catalog, before: AgentConfig, after: AgentConfig) -> list[str]:
    """Return the servers that would give all their tools only because what limited them is gone."""
    old = ToolSelection(catalog, before)
    new = ToolSelection(catalog, after)
    lifted = Globs({*before.mcp.limited} - {*after.mcp.limited})
    added = Globs({*after.mcp.allowed} - {*before.mcp.allowed})
    now_takes_all = after.mcp.mode is AccessMode.ALL and before.mcp.mode is not AccessMode.ALL

    def is_opened(server: ServerEntry) -> bool:
        name = server.name
        is_asked_for = now_takes_all or name in lifted or name in added
        if is_asked_for or new.limits(name) or not (before.mcp.offers(name) and after.mcp.offers(name)):
            return False
        return old.limits(name) or any(new.selects(tool) and not old.selects(tool) for tool in server.tools)

    return [server.name for server in catalog.servers.values() if is_opened(server)]


def _unfiltered_skills(catalog: Catalog, before: SkillPolicy, after: SkillPolicy) -> list[str]:
    """Return the skills that would come in only because the list of names or of categories was emptied.

    While both lists had entries, a skill had to match both.
    """
    only_removes = {*after.allowed} <= {*before.allowed} and {*after.categories} <= {*before.categories}
    if not (before.mode is after.mode is AccessMode.SELECTED and before.allowed and before.categories and only_removes):
        return []
    had = before.selector()
    has = after.selector()
    denied = Globs(after.disabled)
    return [
        name
        for name, skill in catalog.skills.items()
        if has(name, skill.categories) and not had(name, skill.categories) and name not in denied
    ]


def _unguarded_tools(catalog: Catalog, before: AgentConfig, after: AgentConfig) -> list[str]:
    """Return the tools that only a verifier could call, and that the model would get once the verifier is gone."""
    had = {found.name for found in references(before, ReferenceKind.TOOL)}
    has = {found.name for found in references(after, ReferenceKind.TOOL)}
    asked_for = {*after.tools.allowed, *after.mcp.allowed} - {*before.tools.allowed, *before.mcp.allowed}
    selection = ToolSelection(catalog, after)
    denied = Globs(after.tools.disabled)

    def would_get(name: str) -> bool:
        tool = catalog.tools.get(name)
        if tool is None or name in denied:
            return False
        if tool.server:
            return after.mcp.offers(tool.server) and selection.selects(tool)
        mode = after.tools.mode
        return mode is AccessMode.ALL or (mode is AccessMode.SELECTED and selection.holds(tool))

    return sorted(filter(would_get, had - has - asked_for))
