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
    presets = {
        p.id: PinnedPreset(revision=p.revision, include=p.include, exclude=p.exclude, former_servers=p.former_servers)
        for p in access.selection.presets
    }
    return Pins(skills=skills, presets=presets, outside=hashes(files) if config.workspace.root else {})


def pinned_catalog(session: Session, catalog: Catalog, version: Version, config: AgentConfig) -> Catalog:
    """With today's switches, and without what has been deleted. `config` may have overrides that select more."""
    own, pins = version.stored.config, version.pins
    more_skills = any(getattr(own.skills, f) != getattr(config.skills, f) for f in ("mode", "allowed", "categories"))
    more_presets = own.tools.presets != config.tools.presets
    unpinned = frozenset(own.tools.presets).difference(pins.presets)

    def derive() -> Catalog:
        skills = dict(catalog.skills) if more_skills else {}
        for name, pin in pins.skills.items():
            if name in catalog.skills and incarnations(session, catalog).get(name) == pin.incarnation:
                skills[name] = replace(
                    catalog.skills[name], version=pin.version, description=pin.description, categories=pin.categories
                )
        # A version of 0.1.0 pinned its presets only in the mode `selected`.
        presets = {name: preset for name, preset in catalog.presets.items() if more_presets or name in unpinned}
        deleted = {
            name: servers for name, servers in catalog.deleted_presets.items() if more_presets or name in unpinned
        }
        for name, held in pins.presets.items():
            preset = Preset(name, held.revision, "", held.include, held.exclude, held.former_servers)
            if current := catalog.presets.get(name):
                presets[name] = replace(preset, description=current.description)
            else:
                deleted[name] = preset.servers_spoken_of
        pinned = replace(
            catalog, skills=dict(sorted(skills.items())), presets=dict(sorted(presets.items())), deleted_presets=deleted
        )
        vars(pinned)["tools"] = catalog.tools  # The same, and costly to list again.
        return pinned

    key = ("pins", pins.model_dump_json(exclude={"outside"}), more_skills, more_presets, unpinned)
    return catalog.remember(key, derive)


def incarnations(session: Session, catalog: Catalog) -> dict[str, str]:
    return catalog.remember("incarnations", lambda: dict(session.exec(select(Skill.name, Skill.incarnation)).all()))
