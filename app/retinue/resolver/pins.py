"""What a version takes from the catalog when it is published, and the catalog as it sees it afterwards."""

from collections.abc import Mapping
from dataclasses import replace

from sqlmodel import select

from retinue.agents.stored import ManagedFiles, Stored, hashes
from retinue.agents.versions import PinnedPreset, PinnedSkill, Pins, Version
from retinue.catalog.current import Catalog
from retinue.catalog.presets import Preset
from retinue.catalog.skills.tables import Skill
from retinue.core.db import Session
from retinue.resolver.access import Access, Exclusion
from retinue.spec.config import AgentConfig


class PinnedFiles(ManagedFiles):
    """A version's instruction files. No folder is read for them, wherever they came from."""

    def __init__(self, session: Session, version: Version) -> None:
        stored = version.stored
        outside = Stored(stored.agent_key, {}, version.pins.outside)
        super().__init__(session, outside if stored.config.workspace.root else stored)


def current_pins(session: Session, catalog: Catalog, config: AgentConfig, files: Mapping[str, str]) -> Pins:
    """All that the config selects, even what is switched off for now: revocations are judged at each run."""
    access, existing = Access(catalog, config, frozenset(), True), incarnations(session, catalog)
    skills = {
        name: PinnedSkill(
            incarnation=existing.get(name, ""),
            version=config.skills.pins.get(name, skill.version),
            description=skill.description,
            categories=skill.categories,
        )
        for name, skill in catalog.skills.items()
        if access.skill(skill) not in (Exclusion.DENIED, Exclusion.NOT_SELECTED)
    }
    presets = {p.id: PinnedPreset(revision=p.revision, include=p.include, exclude=p.exclude) for p in access.presets}
    return Pins(skills=skills, presets=presets, outside=hashes(files) if config.workspace.root else {})


def pinned_catalog(session: Session, catalog: Catalog, version: Version, config: AgentConfig) -> Catalog:
    """With today's switches, and without what has been deleted. `config` may have overrides that select more."""
    own, pins = version.stored.config, version.pins
    more_skills = any(getattr(own.skills, f) != getattr(config.skills, f) for f in ("mode", "allowed", "categories"))
    more_presets = own.tools.presets != config.tools.presets

    def derive() -> Catalog:
        skills = dict(catalog.skills) if more_skills else {}
        for name, pin in pins.skills.items():
            if name in catalog.skills and incarnations(session, catalog).get(name) == pin.incarnation:
                skills[name] = replace(
                    catalog.skills[name], version=pin.version, description=pin.description, categories=pin.categories
                )
        presets = dict(catalog.presets) if more_presets else {}
        for name, preset in pins.presets.items():
            if current := catalog.presets.get(name):
                presets[name] = Preset(name, preset.revision, current.description, preset.include, preset.exclude)
        pinned = replace(catalog, skills=dict(sorted(skills.items())), presets=dict(sorted(presets.items())))
        vars(pinned)["tools"] = catalog.tools  # The same, and costly to list again.
        return pinned

    return catalog.remember(("pins", pins.model_dump_json(exclude={"outside"}), more_skills, more_presets), derive)


def incarnations(session: Session, catalog: Catalog) -> dict[str, str]:
    return catalog.remember("incarnations", lambda: dict(session.exec(select(Skill.name, Skill.incarnation)).all()))
