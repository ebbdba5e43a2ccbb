"""What a version holds besides its config: its default model, tools, skills, presets, files, spaces and sub-agents."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pydantic import Field

from retinue.agents.stored import Stored
from retinue.agents.tables import FileText
from retinue.catalog.current import Catalog, current_catalog
from retinue.catalog.entries import Risk, Tool
from retinue.catalog.presets import Preset, ToolSelector
from retinue.core.data.canonical import Document, json_hash, text_hash
from retinue.core.data.validation import Value
from retinue.core.db import Session
from retinue.spec.model import ModelRef


def _is_empty(value: object) -> bool:
    return not value


class PinnedSkill(Value):
    incarnation: str  # A later skill of the same name is another one.
    version: int
    description: str
    categories: tuple[str, ...]


class PinnedPreset(Value):
    revision: int
    include: list[ToolSelector]
    exclude: list[ToolSelector]
    former_servers: tuple[str, ...] = Field(default=(), exclude_if=_is_empty)

    @classmethod
    def of(cls, preset: Preset) -> Self:
        return cls(**{name: getattr(preset, name) for name in cls.model_fields})

    def preset(self, name: str) -> Preset:
        return Preset(name, self.revision, "", self.include, self.exclude, self.former_servers)


class PinnedTool(Value):
    """A tool's definition. A built-in Program has none here, since its definition comes with its code."""

    description: str | None = None
    parameters: Document | None = None
    risk: Risk | None = None  # Only of an MCP tool, and None if nobody had stated it.

    @classmethod
    def of(cls, tool: Tool) -> Self:
        if tool.source == "builtin":
            return cls()
        risk = tool.risk if tool.server and tool.classified else None
        return cls(description=tool.description, parameters=tool.parameters, risk=risk)

    def document(self) -> Document:
        return {name: value for name, value in self.model_dump(mode="json").items() if value is not None}


@dataclass(frozen=True)
class PinnedTools:
    """A version's tools.

    There may be thousands, so they are stored as one text beside the agent's files, and the version has its hash.
    """

    by_name: Mapping[str, PinnedTool]

    @classmethod
    def from_text(cls, text: str) -> Self:
        return cls({name: PinnedTool(**fields) for name, fields in json.loads(text).items()})

    @cached_property
    def text(self) -> str:
        """The tools as JSON. A schema's keys keep their order, which is the order in which the model reads them."""
        return json.dumps({name: self.by_name[name].document() for name in sorted(self.by_name)})

    @cached_property
    def hash(self) -> str:
        return text_hash(self.text) if self.by_name else ""


class Pins(Value):
    skills: dict[str, PinnedSkill] = Field(default={})
    presets: dict[str, PinnedPreset] = Field(default={})
    outside: dict[str, str] = Field(default={})  # The hash of each instruction file from a folder, by path.
    model: ModelRef | None = Field(default=None, exclude_if=_is_empty)  # The default one, if the config names none.
    tools: str = Field(default="", exclude_if=_is_empty)  # The hash of its `PinnedTools`.
    agents: dict[str, int] = Field(default={}, exclude_if=_is_empty)  # The key of each agent that it names, by id.
    # These tell an MCP server and a memory space from a later one of the same name.
    servers: dict[str, str] = Field(default={}, exclude_if=_is_empty)  # The incarnation of each, by name.
    spaces: dict[str, str] = Field(default={}, exclude_if=_is_empty)  # The key of each, by ref.


@dataclass(frozen=True)
class Contents:
    """All that a version holds."""

    stored: Stored
    pins: Pins

    @cached_property
    def hash(self) -> str:
        """A hash of the contents, without what no run would notice: a preset's revision and a skill's categories."""
        unnoticed = {"skills": {"__all__": {"categories"}}, "presets": {"__all__": {"revision"}}}
        pins = self.pins.model_dump(mode="json", exclude=unnoticed)
        return json_hash([self.stored.config.document(), self.stored.files, pins])

    def tools(self, session: Session, catalog: Catalog | None = None) -> Mapping[str, PinnedTool]:
        """Return its Programs and MCP tools, its verifiers' too, by name. A catalog at hand saves a query."""
        digest = self.pins.tools
        if not digest:
            return {}

        def load() -> PinnedTools:
            return PinnedTools.from_text(self._text(session, digest))

        return (catalog or current_catalog(session)).remember(("pinned tools", digest), load).by_name

    def outside_text(self, session: Session, path: str) -> str:
        return self._text(session, self.pins.outside[path])

    def _text(self, session: Session, digest: str) -> str:
        return session.get_one(FileText, (self.stored.agent_key, digest)).text


@dataclass(frozen=True)
class Candidate(Contents):
    """All that a version would hold, if it were published now. Its texts are not stored yet."""

    pinned_tools: PinnedTools
    files: Mapping[str, str]  # Text by path.

    def tools(self, session: Session, catalog: Catalog | None = None) -> Mapping[str, PinnedTool]:
        return self.pinned_tools.by_name

    def outside_text(self, session: Session, path: str) -> str:
        return self.files[path]

    def keep_texts(self, session: Session) -> None:
        texts = {digest: self.files[path] for path, digest in self.pins.outside.items()}
        if self.pins.tools:
            texts[self.pins.tools] = self.pinned_tools.text
        for digest, text in texts.items():
            session.insert_new(FileText(agent_key=self.stored.agent_key, hash=digest, text=text))
