"""Which agents use something in the catalog, and what a change to it would do to them."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from retinue.agents.grants import Grants, grants_of
from retinue.agents.heads import SavedAgent, list_agents
from retinue.agents.stored import ManagedFiles
from retinue.catalog.current import Catalog, read_catalog
from retinue.catalog.entries import EntryKind
from retinue.core.actor import Actor
from retinue.core.db import Database, Session
from retinue.core.paging import MAX_PAGE, Window
from retinue.core.problems import Code, refusal
from retinue.resolver.resolution import Assessment, assess


class CatalogKind(StrEnum):
    """The kinds of thing in the catalog. A model is named provider:id."""

    PROVIDER = "provider"
    MODEL = "model"
    SECRET = "secret"
    PRESET = "preset"
    PROGRAM = "program"
    SKILL = "skill"
    MCP_SERVER = "mcp_server"

    @property
    def has_switch(self) -> bool:
        return self.name in EntryKind.__members__


class CatalogChange(StrEnum):
    """What might be done to an entry. All but DELETE are for Programs, skills and servers."""

    DELETE = "delete"
    DISABLE = "disable"
    ENABLE = "enable"
    RESTRICT = "restrict"
    UNRESTRICT = "unrestrict"


@dataclass(frozen=True)
class Impact:
    losing: list[SavedAgent]
    no_longer_ready: list[SavedAgent]
    gaining: list[SavedAgent]


_COLLECTIONS = {
    CatalogKind.PROVIDER: "providers",
    CatalogKind.SECRET: "secrets",
    CatalogKind.PRESET: "presets",
    CatalogKind.PROGRAM: "programs",
    CatalogKind.SKILL: "skills",
    CatalogKind.MCP_SERVER: "servers",
}
SWITCHES = {
    CatalogChange.DISABLE: {"enabled": False},
    CatalogChange.ENABLE: {"enabled": True},
    CatalogChange.RESTRICT: {"restricted": True},
    CatalogChange.UNRESTRICT: {"restricted": False},
}


async def used_by(database: Database, actor: Actor, kind: CatalogKind, name: str) -> list[SavedAgent]:
    return (await impact_of(database, actor, kind, name, CatalogChange.DELETE)).losing


async def impact_of(database: Database, actor: Actor, kind: CatalogKind, name: str, change: CatalogChange) -> Impact:
    """Resolves every agent against the catalog as it is and as it would be, so it runs off the event loop."""

    def survey() -> Impact:
        impact = Impact([], [], [])
        with database.reading() as session:
            catalog = read_catalog(session, actor)
            changed = _changed(catalog, kind, name, change)
            for agent, grants in _every_agent(session, actor):
                files = ManagedFiles(session, agent.stored)
                before, after = (assess(session, c, agent.stored.config, files, grants) for c in (catalog, changed))
                had, has = _uses(before, kind, name), _uses(after, kind, name)
                if had != has:
                    (impact.losing if had else impact.gaining).append(agent)
                if before.readiness.ready and not after.readiness.ready:
                    impact.no_longer_ready.append(agent)
        return impact

    return await asyncio.to_thread(survey)


def _every_agent(session: Session, actor: Actor) -> Iterator[tuple[SavedAgent, Grants]]:
    after = None
    while (page := list_agents(session, actor, Window(MAX_PAGE, after))).items:
        grants = grants_of(session, [agent.key for agent in page.items])
        yield from ((agent, grants[agent.key]) for agent in page.items)
        after = page.end_cursor


def _changed(catalog: Catalog, kind: CatalogKind, name: str, change: CatalogChange) -> Catalog:
    if not (catalog.lists(name) if kind is CatalogKind.MODEL else name in getattr(catalog, _COLLECTIONS[kind])):
        raise refusal(Code.NOT_FOUND, f'The catalog has no "{name}".', "name")
    if change is not CatalogChange.DELETE and not kind.has_switch:
        raise refusal(Code.INVALID, "Only Programs, skills and servers have switches.", "change")
    if kind is CatalogKind.SECRET:
        return replace(catalog, secrets=catalog.secrets - {name})
    if kind is CatalogKind.MODEL:
        provider_id, _, model_id = name.partition(":")
        provider = catalog.providers[provider_id]
        models = {key: model for key, model in provider.models.items() if key != model_id}
        return replace(catalog, providers=catalog.providers | {provider_id: replace(provider, models=models)})
    entries: Any = dict(getattr(catalog, _COLLECTIONS[kind]))
    if change is CatalogChange.DELETE:
        del entries[name]
    else:
        entries[name] = replace(entries[name], **SWITCHES[change])
    return replace(catalog, **{_COLLECTIONS[kind]: entries})


def _uses(assessment: Assessment, kind: CatalogKind, name: str) -> bool:
    access, model = assessment.access, assessment.model
    catalog = access.catalog
    match kind:
        case CatalogKind.PROVIDER:
            return model is not None and model.provider == name
        case CatalogKind.MODEL:
            return str(model) == name
        case CatalogKind.PRESET:
            return any(preset.id == name for preset in access.presets)
        case CatalogKind.PROGRAM:
            return name in catalog.programs and access.tool(catalog.programs[name]) is None
        case CatalogKind.SKILL:
            return name in catalog.skills and access.skill(catalog.skills[name]) is None
        case CatalogKind.MCP_SERVER:
            return name in catalog.servers and access.server(catalog.servers[name]) is None
        case CatalogKind.SECRET:
            return name in catalog.secrets and (
                (model is not None and catalog.providers[model.provider].secret == name)
                or any(name in tool.secrets and not access.tool(tool) for tool in catalog.programs.values())
                or any(name in server.secrets and not access.server(server) for server in catalog.servers.values())
            )
