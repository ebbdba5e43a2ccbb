"""What a run is pinned to when it is accepted. It holds names and hashes, and never a credential."""

from functools import cached_property
from typing import Self

from retinue.agents.stored import split
from retinue.core.canonical import Document, json_hash, text_hash
from retinue.core.paths import format_path
from retinue.core.validation import Value
from retinue.resolver.instructions import joined
from retinue.resolver.models import ResolvedModel
from retinue.resolver.resolution import Resolution, ValueSource
from retinue.spec.config import SCHEMA_VERSION, AgentConfig, upgrade


class PinnedPart(Value):
    source: str
    hash: str
    characters: int


class Snapshot(Value):
    schema_version: int
    agent_id: str | None
    revision: int | None
    draft: bool
    config: Document
    config_hash: str
    sources: dict[str, ValueSource]
    model: ResolvedModel
    instructions: list[PinnedPart]
    instructions_hash: str

    @classmethod
    def of(cls, resolution: Resolution) -> Self:
        """Refuses a resolution that has blockers."""
        resolution.assessment.readiness.require()
        assert resolution.assessment.model
        config, _ = split(resolution.config.document())
        agent, parts = resolution.agent, resolution.instructions
        return cls(
            schema_version=SCHEMA_VERSION,
            agent_id=agent.id if agent else None,
            revision=agent.revision if agent else None,
            draft=resolution.is_draft,
            config=config,
            config_hash=json_hash(config),
            sources={format_path(v.path): v.source for v in resolution.values() if v.source is not ValueSource.DEFAULT},
            model=resolution.assessment.model,
            instructions=[PinnedPart(source=p.source, hash=text_hash(p.text), characters=len(p.text)) for p in parts],
            instructions_hash=text_hash(joined(parts)),
        )

    @cached_property
    def agent_config(self) -> AgentConfig:
        return AgentConfig.model_validate(upgrade(self.config, self.schema_version))
