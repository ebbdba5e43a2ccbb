"""Which of a server's tools an agent selects.

A server that is on offer gives all of its tools, unless it is limited. Naming some of its tools, anywhere, limits it
to those. Since taking the last name away must not bring back the others, a limit outlasts the names that made it:
in `mcp.limited` for the agent's own names, and with the preset for a preset's.
"""

from retinue.catalog.current import Catalog
from retinue.catalog.entries import Tool
from retinue.catalog.presets import Preset
from retinue.core.data.globs import Globs
from retinue.spec.config import AgentConfig


class ToolSelection:
    """What one config's names and presets say about the tools of one catalog."""

    def __init__(self, catalog: Catalog, config: AgentConfig) -> None:
        preset_names = config.tools.presets
        wanted = Globs(preset_names)
        self.presets: list[Preset] = [preset for name, preset in catalog.presets.items() if name in wanted]
        self._named = Globs(config.tools.allowed)
        self._picked = Globs(config.mcp.named_tools)
        patterns = [*config.limited_servers()]
        for preset in self.presets:
            patterns += preset.limited_servers
        for name in preset_names:
            patterns += _limits_of_absent_presets(catalog, name)
        self._limited = Globs(patterns)

    def holds(self, tool: Tool) -> bool:
        """Tell whether `tools.allowed` or a preset has this Program or MCP tool."""
        return tool.name in self._named or any(preset.holds(tool) for preset in self.presets)

    def limits(self, server: str) -> bool:
        """Tell whether the server gives only the tools that are named."""
        return server in self._limited

    def selects(self, tool: Tool) -> bool:
        """Tell whether an MCP tool comes with its server."""
        assert tool.server
        if not self.limits(tool.server) and not any(preset.excludes(tool) for preset in self.presets):
            return True
        return tool.name in self._picked or self.holds(tool)


def _limits_of_absent_presets(catalog: Catalog, name: str) -> list[str]:
    """Return the servers that a missing preset still limits.

    A deleted preset keeps its limits, and one that nothing is known of may have limited any server.
    """
    wanted = Globs([name])
    deleted = [servers for preset, servers in catalog.deleted_presets.items() if preset in wanted]
    if not deleted and not any(preset in wanted for preset in catalog.presets):
        return ["*"]
    return [server for servers in deleted for server in servers]
