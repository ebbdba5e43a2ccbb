"""What a version takes from the catalog when it is published, and the catalog as it sees it afterwards."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from sqlmodel import select

from retinue.agents.heads import keys_by_id
from retinue.agents.stored import ManagedFiles, Stored, hashes
from retinue.agents.versions.pins import Candidate, PinnedPreset, PinnedSkill, PinnedTool, PinnedTools, Pins
from retinue.agents.versions.versions import Version
from retinue.catalog.current import Catalog
from retinue.catalog.entries import SkillEntry, Tool
from retinue.catalog.skills.kept import kept_name, kept_names
from retinue.catalog.skills.tables import Skill
from retinue.core.db import Session
from retinue.memory.spaces import find_space
from retinue.resolver.access import Access, Exclusion
from retinue.resolver.flow import verifiers_tools
from retinue.resolver.pinned_tools import as_pinned
from retinue.spec.config import AgentConfig
from retinue.spec.delegation import named_agents
from retinue.spec.flows.references import ReferenceKind, references
from retinue.spec.memory import SELF, MemoryMode

_UNWANTED = (Exclusion.DENIED, Exclusion.NOT_SELECTED)
_SELECTING: dict[str, Any] = {"tools": {"mode", "allowed", "presets", "disabled"}, "skills": True, "mcp": True}


class PinnedFiles(ManagedFiles):
    """A version's instruction files. No folder is read for them, wherever they came from."""

    def __init__(self, session: Session, version: Version) -> None:
        stored = version.stored
        outside = Stored(stored.agent_key, {}, version.pins.outside)
        super().__init__(session, outside if stored.config.workspace.root else stored)


def candidate(session: Session, stored: Stored, access: Access, files: Mapping[str, str]) -> Candidate:
    """Pin what the config gets now, which is what its tests ran with. Revocations are judged again at each run."""
    catalog = access.catalog
    config = access.config
    existing = incarnations(session, catalog)
    skills = {
        name: PinnedSkill(
            incarnation=existing.get(name, ""),
            version=version,
            description=catalog.skills[name].description,
            categories=catalog.skills[name].categories,
        )
        for name, version in access.offer.skills.items()
    }
    tools = _tools_now(access)
    pins = Pins(
        skills=skills,
        presets={preset.id: PinnedPreset.of(preset) for preset in access.selection.presets},
        outside=hashes(files) if config.workspace.root else {},
        model=None if config.model or config.adapter.is_outside else catalog.default_model,
        tools=tools.hash,
        agents=keys_by_id(session, named_agents(config)),
        servers=_servers_now(access, tools),
        spaces=_spaces_now(session, config),
    )
    return Candidate(stored, pins, tools, files)


def _servers_now(access: Access, tools: PinnedTools) -> dict[str, str]:
    """Return the incarnation of each server that gives the config a tool, or that its flow names."""
    catalog = access.catalog
    names = {catalog.tools[name].server for name in tools.by_name}
    names.update(found.name for found in references(access.config, ReferenceKind.MCP_SERVER))
    return {name: server.incarnation for name, server in catalog.servers.items() if name in names}


def _spaces_now(session: Session, config: AgentConfig) -> dict[str, str]:
    """Return the key of each project or shared space that the config reads. A missing one's matches no later one."""
    refs = () if config.memory.mode is MemoryMode.OFF else sorted(set(config.memory.read_spaces) - {SELF})
    spaces = {ref: find_space(session, ref, None) for ref in refs}
    return {ref: space.key if space else "" for ref, space in spaces.items()}


def _tools_now(access: Access) -> PinnedTools:
    catalog = access.catalog
    of_verifiers = verifiers_tools(access.config)

    def pin() -> PinnedTools:
        names = access.offer.tools | (of_verifiers & catalog.tools.keys())
        return PinnedTools({name: PinnedTool.of(catalog.tools[name]) for name in names})

    return catalog.remember(("tools to pin", access.offer.hash, of_verifiers), pin)


def pinned_catalog(session: Session, catalog: Catalog, version: Version, config: AgentConfig) -> Catalog:
    """Return the catalog as the version pinned it, with today's switches, and without what an admin has deleted.

    `config` may have overrides. They get what they select themselves, but not what has come to match the version's
    own selection since it was published.
    """
    own = version.stored.config
    pins = version.pins
    catalog = without_namesakes(catalog, pins)
    is_overridden = any(getattr(own, section) != getattr(config, section) for section in _SELECTING)

    def derive() -> Catalog:
        pinned = with_pinned_presets(catalog, pins.presets, own.tools.presets, is_overridden)
        by_itself = Access(pinned, own, frozenset(), True)
        tools = version.tools(session, catalog)
        skills = _pinned_skills(session, catalog, pins)
        if is_overridden:
            others = {name: skill for name, skill in catalog.skills.items() if by_itself.skill(skill) in _UNWANTED}
            skills = others | skills

        def is_unpublished(tool: Tool) -> bool:
            return tool.name not in tools and (not is_overridden or by_itself.selects(tool))

        as_published = replace(
            pinned,
            skills=dict(sorted(skills.items())),
            default_model=pins.model or catalog.default_model,
            published_spaces=pins.spaces,
        )
        return _with_tools(as_published, catalog, tools, is_unpublished)

    selection = own.model_dump_json(include=_SELECTING) if is_overridden else tuple(own.tools.presets)
    return catalog.remember(("pins", pins.model_dump_json(exclude={"outside", "agents"}), selection), derive)


def replaced_servers(catalog: Catalog, pins: Pins) -> frozenset[str]:
    """Return the names of the pinned servers that have been deleted, and that another server has now."""
    servers = catalog.servers
    return frozenset(name for name, own in pins.servers.items() if name in servers and servers[name].incarnation != own)


def without_namesakes(catalog: Catalog, pins: Pins) -> Catalog:
    """Return the catalog without the servers that have taken a pinned one's name.

    For a version, a deleted server stays deleted.
    """
    replaced = replaced_servers(catalog, pins)
    if not replaced:
        return catalog
    servers = {name: server for name, server in catalog.servers.items() if name not in replaced}
    return catalog.remember(("without servers", replaced), lambda: replace(catalog, servers=servers))


def with_pinned_presets(
    catalog: Catalog, pins: Mapping[str, PinnedPreset], named: list[str], is_overridden: bool = False
) -> Catalog:
    """Return the catalog with the version's own copy of each preset, whatever has become of the preset since."""
    presets = dict(catalog.presets) if is_overridden else {}
    deleted = {name: servers for name, servers in catalog.deleted_presets.items() if is_overridden or name in named}
    for name, held in pins.items():
        presets[name] = held.preset(name)
        deleted.pop(name, None)
    return replace(catalog, presets=dict(sorted(presets.items())), deleted_presets=deleted)


def _pinned_skills(session: Session, catalog: Catalog, pins: Pins) -> dict[str, SkillEntry]:
    """Return the version's skills.

    A deleted one is read from what was kept of it, and still obeys the switch of its name.
    """
    skills = {}
    for name, pin in pins.skills.items():
        entry = catalog.skills.get(name) or catalog.deleted_skills.get(name)
        stored_as = stored_name(session, catalog, name, pin)
        if not (entry and stored_as):
            continue
        skills[name] = replace(
            entry, version=pin.version, description=pin.description, categories=pin.categories, kept_as=stored_as
        )
    return skills


def stored_name(session: Session, catalog: Catalog, name: str, pin: PinnedSkill) -> str | None:
    """Return the name that a pinned skill's content is stored under, or None if that is gone."""
    if incarnations(session, catalog).get(name) == pin.incarnation:
        return name
    kept = kept_name(pin.incarnation)
    return kept if kept in catalog.remember("kept skills", lambda: kept_names(session)) else None


def _with_tools(
    pinned: Catalog, catalog: Catalog, tools: Mapping[str, PinnedTool], is_unpublished: Callable[[Tool], bool]
) -> Catalog:
    """Give each tool its pinned definition, and leave out those that can't be called with it."""
    now = catalog.tools
    as_then = {name: as_pinned(now[name], pin) for name, pin in tools.items() if name in now}
    changed = {name: tool for name, tool in as_then.items() if tool is not now[name]}
    if not changed:
        pinned = replace(pinned, is_unpublished=is_unpublished)
        vars(pinned)["tools"] = now  # The same, and costly to list again.
        return pinned

    def restored(entries: Iterable[Tool]) -> tuple[Tool, ...]:
        return tuple(filter(None, (changed.get(tool.name, tool) for tool in entries)))

    programs = {tool.name: tool for tool in restored(catalog.programs.values())}
    servers = {name: replace(server, tools=restored(server.tools)) for name, server in catalog.servers.items()}
    return replace(pinned, programs=programs, servers=servers, is_unpublished=is_unpublished)


def incarnations(session: Session, catalog: Catalog) -> dict[str, str]:
    return catalog.remember("incarnations", lambda: dict(session.exec(select(Skill.name, Skill.incarnation)).all()))
