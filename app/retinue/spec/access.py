"""Which Programs, skills and MCP servers an agent asks for."""

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Annotated

from pydantic import Field, StrictBool, StrictInt, ValidationInfo, field_validator

from retinue.core.data.globs import Globs
from retinue.core.data.validation import Identifier
from retinue.spec.base import Control, Editor, Section, Tab
from retinue.spec.calls import CallPolicy, ToolResource
from retinue.spec.tool_names import server_of
from retinue.spec.units import MAX_ENTRIES, EntryName, Names

_MODE = "`all` is all that is enabled and granted now. `selected` with nothing selected is nothing."
_CALLS = "When a tool is called"


class AccessMode(StrEnum):
    """How much of the catalog an agent asks for."""

    ALL = "all"
    SELECTED = "selected"
    NONE = "none"


def _mode(tab: Tab, picker: str, nouns: str) -> Editor:
    meanings = "All that are enabled and granted, now and later", "Only those that you select", f"No {nouns}"
    return Editor(tab, Control.MODE, picker=picker, meanings=meanings)


def _selected(tab: Tab, picker: str) -> Editor:
    return Editor(tab, Control.NAMES, picker=picker, only_selected=True)


class ToolPolicy(Section):
    """The Programs that an agent may use, and the rules for calling them and MCP tools."""

    mode: Annotated[AccessMode, _mode(Tab.PROGRAMS, "tools", "Programs")] = Field(
        default=AccessMode.ALL, title="Programs", description=_MODE
    )
    allowed: Annotated[Names, _selected(Tab.PROGRAMS, "programs")] = Field(
        default=[], title="Selected Programs", description="Names, or globs such as order_*."
    )
    presets: Annotated[Names, _selected(Tab.PROGRAMS, "presets")] = Field(
        default=[], title="Presets", description="Shared sets of tools, which add to the selected ones."
    )
    disabled: Annotated[Names, Editor(Tab.PROGRAMS, Control.NAMES, picker="tools")] = Field(
        default=[], title="Denied tools", description="Programs and MCP tools that it never gets, in any mode."
    )
    agents: Annotated[list[Identifier], Editor(Tab.PROGRAMS, Control.NAMES, picker="agents")] = Field(
        default=[],
        max_length=200,
        title="Agents that it may delegate to",
        description="For visitors, heartbeats and tasks. When a user runs it, it reaches the agents that they may run.",
    )
    web_search: Annotated[StrictBool, Editor(Tab.PROGRAMS, Control.FLAG)] = Field(
        default=False, title="Provider’s web search", description="Lets the model use its provider's own search."
    )
    resources: Annotated[
        dict[EntryName, ToolResource], Editor(Tab.PROGRAMS, Control.JSON, _CALLS, rows=5, form="resource")
    ] = Field(
        default={},
        max_length=MAX_ENTRIES,
        title="Settings per tool",
        description="By tool name: bound arguments, whether to ask first, and for how long to wait.",
    )
    policies: Annotated[list[CallPolicy], Editor(Tab.PROGRAMS, Control.JSON, _CALLS, rows=5, form="policy")] = Field(
        default=[],
        max_length=200,
        title="Policies",
        description="They judge a call by its tool and arguments. A block wins, then a rate, then an approval.",
    )


class SkillPolicy(Section):
    """The skills that an agent may load. A skill authorises no tool."""

    mode: Annotated[AccessMode, _mode(Tab.SKILLS, "skills", "skills")] = Field(
        default=AccessMode.ALL, title="Skills", description=_MODE
    )
    allowed: Annotated[Names, _selected(Tab.SKILLS, "skills")] = Field(
        default=[], title="Selected skills", description="Names or globs."
    )
    categories: Annotated[Names, _selected(Tab.SKILLS, "categories")] = Field(
        default=[], title="Categories", description="With names too, a skill must match both."
    )
    disabled: Annotated[Names, Editor(Tab.SKILLS, Control.NAMES, picker="skills")] = Field(
        default=[], title="Denied skills", description="Skills that it never gets, in any mode."
    )
    pins: Annotated[
        dict[EntryName, Annotated[StrictInt, Field(ge=1)]], Editor(Tab.SKILLS, Control.JSON, "Versions", form="pin")
    ] = Field(
        default={},
        max_length=MAX_ENTRIES,
        title="Pins",
        description="A version by skill name. A skill with no pin follows its newest version.",
    )

    def selector(self) -> Callable[[str, Sequence[str]], bool]:
        """Return a test of whether the lists select a skill, given its name and its categories."""
        names = Globs(self.allowed)
        wanted = Globs(self.categories)

        def selects(name: str, categories: Sequence[str]) -> bool:
            by_name = name in names
            by_category = any(category in wanted for category in categories)
            return by_name and by_category if self.allowed and self.categories else by_name or by_category

        return selects


class McpPolicy(Section):
    """The MCP servers whose tools an agent is offered."""

    mode: Annotated[AccessMode, _mode(Tab.MCP, "mcp", "servers")] = Field(
        default=AccessMode.ALL, title="MCP servers", description=_MODE
    )
    allowed: Annotated[Names, _selected(Tab.MCP, "served")] = Field(
        default=[],
        title="Selected servers and tools",
        description="A server gives all of its tools. Naming some of them, such as shop__refund, gives those only.",
    )
    limited: Annotated[Names, Editor(Tab.MCP, Control.NAMES, picker="mcp")] = Field(
        default=[],
        title="Limited servers",
        description="They give only the tools that are named. A server comes here when its last tool is deselected.",
    )
    disabled: Annotated[Names, Editor(Tab.MCP, Control.NAMES, picker="mcp")] = Field(
        default=[], title="Denied servers", description="Servers that it never gets, in any mode."
    )
    required: Annotated[Names, Editor(Tab.MCP, Control.NAMES, picker="mcp")] = Field(
        default=[], title="Required servers", description="A run fails before it asks the model if one is down."
    )

    @property
    def named_servers(self) -> list[str]:
        """The servers in `allowed`, whole or by some of their tools."""
        return list(dict.fromkeys(map(server_of, self.allowed)))

    @property
    def named_tools(self) -> list[str]:
        return [name for name in self.allowed if "__" in name]

    def offers(self, server: str) -> bool:
        """Whether the agent asks for any of this server."""
        is_selected = self.mode is AccessMode.SELECTED and server in Globs(self.named_servers)
        return (self.mode is AccessMode.ALL or is_selected) and server not in Globs(self.disabled)

    @field_validator("required")
    @classmethod
    def _not_excluded(cls, required: list[str], info: ValidationInfo) -> list[str]:
        if not required or not {"mode", "allowed", "disabled"} <= info.data.keys():
            return required
        policy = cls.model_construct(**info.data)
        for name in required:
            if not policy.offers(name):
                raise ValueError(f'"{name}" is required, but the mode or the lists exclude it.')
        return required
