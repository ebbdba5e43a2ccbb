"""The catalog as the resolver reads it: in memory, for one query, until something in it changes."""

from dataclasses import dataclass

from sqlmodel import col, select

from retinue.catalog.changes import GENERATION
from retinue.catalog.entries import ServerEntry, SkillEntry, Tool
from retinue.catalog.mcp.reading import server_entries
from retinue.catalog.programs.registry import program_entries
from retinue.catalog.providers.model import Provider
from retinue.catalog.providers.tables import DefaultModel, ProviderRow
from retinue.catalog.secrets.tables import Secret
from retinue.catalog.skills.reading import skill_entries
from retinue.core.actor import Actor, Permission
from retinue.core.cache import Cached
from retinue.core.db import Session
from retinue.spec.model import ModelRef


@dataclass(frozen=True)
class Catalog:
    providers: dict[str, Provider]
    default_model: ModelRef | None
    secrets: frozenset[str]
    programs: dict[str, Tool]
    skills: dict[str, SkillEntry]
    servers: dict[str, ServerEntry]

    def lists(self, model: str) -> bool:
        provider, _, model_id = model.partition(":")
        return provider in self.providers and model_id in self.providers[provider].models

    def users_of_secret(self, name: str) -> list[str]:
        return [f"provider {provider.id}" for provider in self.providers.values() if provider.secret == name]


def _load(session: Session) -> Catalog:
    default = session.exec(select(DefaultModel)).first()
    return Catalog(
        providers={row.id: row.provider() for row in session.exec(select(ProviderRow).order_by(col(ProviderRow.id)))},
        default_model=ModelRef(provider=default.provider, id=default.model) if default else None,
        secrets=frozenset(session.exec(select(Secret.name))),
        programs={entry.name: entry for entry in program_entries(session)},
        skills={entry.name: entry for entry in skill_entries(session)},
        servers={entry.name: entry for entry in server_entries(session)},
    )


current_catalog = Cached(GENERATION, _load)


def read_catalog(session: Session, actor: Actor) -> Catalog:
    actor.require(Permission.READ)
    return current_catalog(session)
