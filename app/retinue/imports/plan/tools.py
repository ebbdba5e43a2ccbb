"""From a file's tool names to ours. A name that nothing translates is kept, and shows as Missing."""

import re
from collections.abc import Mapping

from retinue.catalog.current import Catalog
from retinue.core.data.globs import is_glob
from retinue.core.problems import Code, refusal
from retinue.imports.formats.reading import AgentReading
from retinue.imports.formats.vocabulary import DELEGATE, MEMORY, SKILLS, WEB_SEARCH
from retinue.imports.plan.names import Names, server_id
from retinue.imports.plan.plan import MappingOutcome, NameMapping
from retinue.spec.tool_names import catalog_name

_WITH_ARGUMENTS = re.compile(r"([^()]+?)\s*\((.*)\)", re.DOTALL)
_LABELS = {MEMORY: "its own memory", SKILLS: "skills", WEB_SEARCH: "the provider's web search"}


def arguments_of(written: str) -> tuple[str, list[str]]:
    """Split a limited tool, such as `Agent(a, b)` or `Bash(git:*)`, into its name and its arguments."""
    found = _WITH_ARGUMENTS.fullmatch(written[:512])
    return (found[1], [part.strip() for part in found[2].split(",")]) if found else (written, [])


class Tools:
    def __init__(self, catalog: Catalog, chosen: Mapping[str, str], servers: Names) -> None:
        self._catalog = catalog
        self._servers = servers
        self._chosen = {written: tuple(names.replace(",", " ").split()) for written, names in chosen.items()}
        for name in (name for names in self._chosen.values() for name in names):
            if name not in catalog.programs and "__" not in name:
                raise refusal(Code.INVALID, f'There is no Program "{name}". A server\'s tool is server__tool.', "tools")
        self.imported_servers: set[str] = set()
        self.mappings: dict[str, NameMapping] = {}

    def server(self, written: str, source: str) -> str:
        return self._servers.find(written, source) or (written if is_glob(written) else server_id(written))

    def map(self, agent: AgentReading, written: str) -> tuple[str, ...]:
        if written in self._chosen:
            names = self._chosen[written]
            outcome = MappingOutcome.CHOSEN
        else:
            names = self._translate(agent, written)
            outcome = MappingOutcome.MATCHED if all(map(self._exists, names)) else MappingOutcome.MISSING
        target = ", ".join(_LABELS.get(name, name) for name in names) or None
        self.mappings.setdefault(written, NameMapping(written, target, outcome))
        return names

    def denial(self, agent: AgentReading, written: str) -> tuple[str, ...]:
        """Return our names for a denied tool. Retinue can't deny a part of a tool, so all of it is denied."""
        return (*self._translate(agent, arguments_of(written)[0]), *self._chosen.get(written, ()))

    def _exists(self, name: str) -> bool:
        server, is_served, _ = name.partition("__")
        if is_served:
            return server in self._catalog.servers or server in self.imported_servers
        return name in _LABELS or name in self._catalog.programs or (is_glob(name) and "(" not in name)

    def _translate(self, agent: AgentReading, written: str) -> tuple[str, ...]:
        name, arguments = arguments_of(written)
        known = agent.vocabulary.get(name.lower())
        # A limit that we can't keep must not turn into the whole tool.
        if known is not None and (arguments in ([], ["*"]) or known == DELEGATE):
            return known
        server, separator, tool = written.rpartition("/") if agent.tool_sets else ("", "", "")
        if server.lower() in agent.tool_sets:
            return agent.vocabulary.get((server if tool == "*" else tool).lower(), (written,))
        if not separator and "__" in written:
            server, _, tool = (written.removeprefix("mcp__") if agent.tools_mode else written).partition("__")
        elif not separator and agent.tool_sets and self._servers.find(written, agent.source):
            server = written
        if not server or arguments:
            return (written.lstrip("@") or written,)
        ours = self.server(server, agent.source)
        is_final = is_glob(f"{ours}{tool or '*'}") or agent.tools_mode is None  # Our own names are derived already.
        return (f"{ours}__{tool or '*'}" if is_final else catalog_name(ours, tool),)
