"""Completing the pins of versions that were published before tools, models and sub-agents were pinned."""

from dataclasses import replace

from retinue.agents.heads import agents_by_id
from retinue.agents.versions.pins import Candidate, PinnedPreset
from retinue.agents.versions.versions import Version, complete_pins, partly_pinned_versions
from retinue.catalog.current import Catalog, current_catalog
from retinue.core.db import Session
from retinue.resolver.access import Access
from retinue.resolver.pins import candidate, with_pinned_presets


def pin_older_versions(session: Session) -> None:
    """Fix each such version at what it gets now. No migration can, since it takes the resolver to know that."""
    while versions := partly_pinned_versions(session):
        catalog = _as_classified(_switched_on(current_catalog(session)))
        for version in versions:
            complete_pins(session, version, _as_it_runs(session, catalog, version))


def _as_it_runs(session: Session, catalog: Catalog, version: Version) -> Candidate:
    config = version.stored.config
    old = version.pins
    # Presets were pinned only in the mode `selected`.
    named = {name: PinnedPreset.of(catalog.presets[name]) for name in config.tools.presets if name in catalog.presets}
    presets = named | {
        name: pin if name in catalog.presets else _emptied(name, pin) for name, pin in old.presets.items()
    }
    seen = with_pinned_presets(catalog, presets, config.tools.presets)
    now = candidate(session, version.stored, Access(seen, config, frozenset(), True), {})
    # An agent that is younger than the version is a namesake of the one that it was published with.
    below = agents_by_id(session, list(now.pins.agents))
    agents = {agent.id: agent.key for agent in below if agent.created_at <= version.created_at}
    return replace(now, pins=now.pins.model_copy(update={"skills": old.skills, "presets": presets, "agents": agents}))


def _emptied(name: str, pin: PinnedPreset) -> PinnedPreset:
    """Return an empty pin for a deleted preset that still limits its servers.

    Such a version has lost the preset's tools, and gets neither them back nor their servers whole.
    """
    servers = pin.preset(name).servers_spoken_of
    return PinnedPreset(revision=pin.revision, include=[], exclude=[], former_servers=servers)


def _as_classified(catalog: Catalog) -> Catalog:
    """Pin each MCP tool at the risk that it has run with. One that nobody has classified still asks at each run."""
    servers = {
        name: replace(server, tools=tuple(replace(tool, classified=True) for tool in server.tools))
        for name, server in catalog.servers.items()
    }
    return replace(catalog, servers=servers)


def _switched_on(catalog: Catalog) -> Catalog:
    """Return the catalog with everything on, so that what is off or restricted for now is pinned too.

    Each run still obeys the switch.
    """
    programs = {name: replace(each, enabled=True, restricted=False) for name, each in catalog.programs.items()}
    servers = {name: replace(each, enabled=True, restricted=False) for name, each in catalog.servers.items()}
    return replace(catalog, programs=programs, servers=servers, secrets_off=frozenset())
