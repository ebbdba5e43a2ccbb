"""Choosing, from nothing, what an agent that takes all may use once it is published."""

from collections.abc import Collection
from dataclasses import dataclass

from retinue.agents.drafts.draft_edits import Seen, edit_draft
from retinue.agents.managed import editable_agent
from retinue.agents.narrowing import without_side_gains
from retinue.auth.share_rule import require_write
from retinue.catalog.entries import CatalogEntry
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.publishing.fixes import choosable, choosing
from retinue.publishing.strangers import Opening, openings
from retinue.resolver.access import Access
from retinue.resolver.bypasses import LiveAccess, bypasses
from retinue.resolver.resolution import Selection, resolve
from retinue.spec.config import AgentConfig, parse_config

Chosen = Collection[tuple[str, str]]  # By section and name.


@dataclass(frozen=True)
class Choice:
    options: dict[str, list[CatalogEntry]]  # By section.
    guarded: dict[str, str]  # The route that guards a tool, by the tool's name.
    openings: list[Opening]  # What a stranger could do with what is chosen.


def preview_choice(session: Session, actor: Actor, agent_id: str, chosen: Chosen) -> Choice:
    access = _drafted(session, actor, agent_id)
    catalog = access.catalog
    live = LiveAccess(session, actor)
    options: dict[str, list[CatalogEntry]] = {
        section: [catalog.skills[name] if section == "skills" else catalog.tools[name] for name in names]
        for section, names in choosable(access).items()
    }
    edited = parse_config(AgentConfig, choosing(access, chosen).apply(access.config.document()))
    after = Access(catalog, without_side_gains(session, access.config, edited), access.grants, access.calls_tools)
    guarded = {found.tool: found.route for found in bypasses(access, live) if found.through is None}
    return Choice(options, guarded, openings(after, live))


def apply_choice(session: Session, actor: Actor, agent_id: str, seen: Seen, chosen: Chosen) -> None:
    """Put the choice into the actor's draft."""
    editable_agent(session, actor, agent_id)
    access = _drafted(session, actor, agent_id)
    available = {(section, name) for section, names in choosable(access).items() for name in names}
    if gone := sorted(name for _, name in {*chosen} - available):
        raise refusal(Code.CONFLICT, f"Not available to choose any more: {', '.join(gone)}. Open the choice again.")
    edit_draft(session, actor, agent_id, seen, choosing(access, chosen).edits)


def _drafted(session: Session, actor: Actor, agent_id: str) -> Access:
    resolution = resolve(session, actor, Selection(agent_id, draft=True))
    assert resolution.agent
    require_write(session, actor, resolution.agent.key)
    return resolution.assessment.access
