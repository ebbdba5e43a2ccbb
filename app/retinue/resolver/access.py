"""The one policy on what an agent may use. The preview, the search and each call all ask it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Self, TypeVar

from retinue.agents.access.grants import Grants
from retinue.agents.access.trust import is_confined
from retinue.catalog.current import Catalog
from retinue.catalog.entries import CatalogEntry, EntryKind, ServerEntry, SkillEntry, Tool
from retinue.catalog.mcp.selection import ToolSelection
from retinue.catalog.presets import Preset
from retinue.core.data.canonical import canonical, text_hash
from retinue.core.data.globs import Globs
from retinue.core.data.validation import compact
from retinue.resolver.scope import UNBOUND, Scope
from retinue.spec.access import AccessMode
from retinue.spec.config import AgentConfig
from retinue.spec.flows.references import ReferenceKind, references
from retinue.spec.tool_names import servers_named_by

E = TypeVar("E", bound=CatalogEntry)


class Exclusion(StrEnum):
    """Why an agent does not get something that exists."""

    DENIED = "denied"
    NOT_SELECTED = "not_selected"
    USED_BY_VERIFIER = "used_by_verifier"
    SWITCHED_OFF = "switched_off"
    NOT_GRANTED = "not_granted"
    SECRET_MISSING = "secret_missing"
    PROJECT_LIMIT = "project_limit"
    ABOVE_CEILING = "above_ceiling"
    NO_WORKING_FOLDER = "no_working_folder"
    MODEL_CALLS_NO_TOOLS = "model_calls_no_tools"
    OUTSIDE_HARNESS = "outside_harness"
    LOW_TRUST = "low_trust"
    NOT_PUBLISHED = "not_published"

    @property
    def reason(self) -> str:
        return _REASONS[self]


_REASONS = {
    Exclusion.DENIED: "The agent denies it.",
    Exclusion.NOT_SELECTED: "The agent does not select it.",
    Exclusion.USED_BY_VERIFIER: "A verifier uses it, so the model may not.",
    Exclusion.SWITCHED_OFF: "It is switched off for everyone.",
    Exclusion.NOT_GRANTED: "It is restricted, and needs an admin's grant.",
    Exclusion.SECRET_MISSING: "A secret that it needs is missing, or switched off.",
    Exclusion.PROJECT_LIMIT: "The project does not allow it.",
    Exclusion.ABOVE_CEILING: "The run that delegated this one may not use it.",
    Exclusion.NO_WORKING_FOLDER: "It needs a working folder, and the agent has none.",
    Exclusion.MODEL_CALLS_NO_TOOLS: "The agent's model calls no tools.",
    Exclusion.OUTSIDE_HARNESS: "The agent runs on an adapter, which has its own tools.",
    Exclusion.LOW_TRUST: "The agent has low trust, and its sandbox would not hold this.",
    Exclusion.NOT_PUBLISHED: "This version was published without it.",
}


@dataclass(frozen=True)
class Offer:
    """All that a run may use. It is pinned with the run, and is the ceiling of the run's children."""

    tools: frozenset[str]
    skills: dict[str, int]  # The version of each.
    servers: frozenset[str]
    scope: Scope = UNBOUND

    @classmethod
    def from_text(cls, text: str) -> Self:
        data = json.loads(text)
        return cls(frozenset(data["tools"]), data["skills"], frozenset(data["servers"]), Scope(**data["scope"]))

    @cached_property
    def text(self) -> str:
        lists = {"tools": sorted(self.tools), "skills": self.skills, "servers": sorted(self.servers)}
        return canonical(lists | {"scope": compact(self.scope)})

    @cached_property
    def hash(self) -> str:
        return text_hash(self.text)


def revocation(catalog: Catalog, kind: EntryKind, entry: CatalogEntry, grants: Grants) -> Exclusion | None:
    """Return why the installation withholds the entry, whatever the agent asks for, or None.

    A run asks this again before each effect.
    """
    if not entry.enabled:
        return Exclusion.SWITCHED_OFF
    if entry.restricted and (kind, entry.name) not in grants:
        return Exclusion.NOT_GRANTED
    has_secrets = catalog.secrets.issuperset(entry.secrets) and catalog.secrets_off.isdisjoint(entry.secrets)
    return None if has_secrets else Exclusion.SECRET_MISSING


class Access:
    """Judges one entry at a time, so that only listing or counting costs a pass over the catalog."""

    def __init__(
        self, catalog: Catalog, config: AgentConfig, grants: Grants, calls_tools: bool, ceiling: Offer | None = None
    ) -> None:
        self.catalog = catalog
        self.config = config
        self.grants = grants
        self.calls_tools = calls_tools
        self.ceiling = ceiling
        self.scope = Scope.of(catalog, config.environment, ceiling.scope if ceiling else None)
        self._has_folder = bool(config.environment.cwd or self.scope.project_folder)
        self._of_verifiers = frozenset(found.name for found in references(config, ReferenceKind.TOOL))
        self._globs: dict[int, Globs] = {}
        self._servers: dict[str, Exclusion | None] = {}

    def tool(self, tool: Tool) -> Exclusion | None:
        policy = self.config.tools
        if self.config.adapter.is_outside:
            return Exclusion.OUTSIDE_HARNESS
        if self._lists(policy.disabled, tool.name):
            return Exclusion.DENIED
        if tool.name in self._of_verifiers:
            return Exclusion.USED_BY_VERIFIER
        if tool.server is None:
            if not self.selects_program(tool):
                return Exclusion.NOT_SELECTED
            reason = revocation(self.catalog, EntryKind.PROGRAM, tool, self.grants)
        else:
            reason = self.server(self.catalog.servers[tool.server])
            if not reason and not self.selection.selects(tool):
                return Exclusion.NOT_SELECTED
        if not reason and self.config.permissions.is_low_trust and not is_confined(tool, self.scope.sandbox):
            return Exclusion.LOW_TRUST
        if not reason and self.scope.projects and not self.scope.allows(self.catalog, tool.name):
            return Exclusion.PROJECT_LIMIT
        if not reason and tool.needs_cwd and not self._has_folder:
            return Exclusion.NO_WORKING_FOLDER
        reason = reason or self._reachable(self.ceiling is None or tool.name in self.ceiling.tools)
        is_unpublished = self.catalog.is_unpublished
        return reason or (Exclusion.NOT_PUBLISHED if is_unpublished and is_unpublished(tool) else None)

    def selects(self, tool: Tool) -> bool:
        """Tell whether the config asks for the tool, whatever the installation says to that."""
        if self._lists(self.config.tools.disabled, tool.name):
            return False
        if tool.server is None:
            return self.selects_program(tool)
        return self.config.mcp.offers(tool.server) and self.selection.selects(tool)

    def selects_program(self, tool: Tool) -> bool:
        return self._selects(self.config.tools.mode, lambda: self.selection.holds(tool))

    def names_served_tools(self, field: str) -> bool:
        """Tell whether `tools.allowed`, or `tools.presets`, has a say on which MCP tools the agent gets."""
        tools = self.config.tools
        has_say = tools.presets if field == "tools.presets" else any(map(servers_named_by, tools.allowed))
        return bool(has_say) and self.config.mcp.mode is not AccessMode.NONE

    def skill(self, skill: SkillEntry) -> Exclusion | None:
        policy = self.config.skills
        if self._lists(policy.disabled, skill.name):
            return Exclusion.DENIED
        if not self._selects(policy.mode, lambda: self._skill_selector(skill.name, skill.categories)):
            return Exclusion.NOT_SELECTED
        within = self.ceiling is None or skill.name in self.ceiling.skills
        return revocation(self.catalog, EntryKind.SKILL, skill, self.grants) or self._reachable(within)

    def server(self, server: ServerEntry) -> Exclusion | None:
        if server.name not in self._servers:
            self._servers[server.name] = self._judge_server(server)
        return self._servers[server.name]

    @cached_property
    def selection(self) -> ToolSelection:
        return ToolSelection(self.catalog, self.config)

    @property
    def presets(self) -> list[Preset]:
        """The presets that have a say: on Programs in the mode `selected`, and on MCP tools in any mode."""
        if self.config.tools.mode is AccessMode.SELECTED:
            return self.selection.presets
        has_servers = self.config.mcp.mode is not AccessMode.NONE
        return [preset for preset in self.selection.presets if has_servers and preset.servers_spoken_of]

    @cached_property
    def offer(self) -> Offer:
        config = self.config
        asked = config.model_dump_json(
            include={"tools": {"mode", "allowed", "presets", "disabled"}, "skills": True, "mcp": True}
        )
        key = (asked, self._has_folder, self.scope, self.grants, self.calls_tools, self.ceiling and self.ceiling.hash)
        kind = config.adapter.is_outside, config.permissions.is_low_trust
        return self.catalog.remember((key, self._of_verifiers, kind), self._list_offer)

    def _list_offer(self) -> Offer:
        def available(entries: Mapping[str, E], judge: Callable[[E], Exclusion | None]) -> list[str]:
            return [name for name, entry in entries.items() if judge(entry) is None]

        catalog = self.catalog
        pins = self.config.skills.pins
        return Offer(
            frozenset(available(catalog.tools, self.tool)),
            {name: pins.get(name, catalog.skills[name].version) for name in available(catalog.skills, self.skill)},
            frozenset(available(catalog.servers, self.server)),
            self.scope,
        )

    def _judge_server(self, server: ServerEntry) -> Exclusion | None:
        policy = self.config.mcp
        if self.config.adapter.is_outside:
            return Exclusion.OUTSIDE_HARNESS
        if self._lists(policy.disabled, server.name):
            return Exclusion.DENIED
        if not self._selects(policy.mode, lambda: server.name in self._named_servers):
            return Exclusion.NOT_SELECTED
        if self.config.permissions.is_low_trust:
            return Exclusion.LOW_TRUST
        within = self.ceiling is None or server.name in self.ceiling.servers
        return revocation(self.catalog, EntryKind.MCP_SERVER, server, self.grants) or self._reachable(within)

    @cached_property
    def _skill_selector(self) -> Callable[[str, Sequence[str]], bool]:
        return self.config.skills.selector()

    @cached_property
    def _named_servers(self) -> Globs:
        return Globs(self.config.mcp.named_servers)

    def _lists(self, names: list[str], name: str) -> bool:
        """Tell whether a list of globs matches the name.

        `names` must be one of the config's own lists, each of which is compiled once.
        """
        if id(names) not in self._globs:
            self._globs[id(names)] = Globs(names)
        return name in self._globs[id(names)]

    def _reachable(self, within_ceiling: bool) -> Exclusion | None:
        if not within_ceiling:
            return Exclusion.ABOVE_CEILING
        return None if self.calls_tools else Exclusion.MODEL_CALLS_NO_TOOLS

    @staticmethod
    def _selects(mode: AccessMode, is_selected: Callable[[], bool]) -> bool:
        return mode is AccessMode.ALL or (mode is AccessMode.SELECTED and is_selected())
