"""Finds the denies, policies, settings and lines of presets that match nothing, and so guard nothing."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches

from retinue.catalog.current import Catalog
from retinue.catalog.entries import Tool
from retinue.catalog.presets import Preset, ToolSelector
from retinue.catalog.programs.names import RESERVED
from retinue.core.data.globs import Globs, is_glob
from retinue.core.data.paths import format_path, parse_path
from retinue.core.data.validation import did_you_mean
from retinue.core.problems import Code
from retinue.resolver.access import Access
from retinue.resolver.acting_tools import ACTING_TOOLS
from retinue.resolver.readiness import Readiness
from retinue.spec.access import AccessMode
from retinue.spec.calls import CallPolicy

_SUGGESTED = 10  # Each suggestion takes a pass over the catalog, so only this many of an agent's names get one.


def check_guards(access: Access, readiness: Readiness) -> None:
    """Warn of each guard that matches nothing. Publishing refuses an agent with such a warning."""
    catalog = access.catalog
    suggested = 0
    for path, name, owner in _guarded_names(access):
        if name in RESERVED - ACTING_TOOLS.keys() and not path.startswith("tools.resources"):
            continue  # Naming one of these is a blocker of its own.
        if not _matching(catalog, name):
            suggested += 1
            hint = tool_suggestion(catalog, name) if suggested <= _SUGGESTED else ""
            readiness.warn(Code.MISSING_REFERENCE, f'There is no tool "{name}"{owner}.{hint}', path)
        elif meant := _served_namesake(access, name):
            message = f'"{name}"{owner} is a Program that the agent does not get. Did you mean "{meant}"?'
            readiness.warn(Code.MISSING_REFERENCE, message, path)
    # A preset that seems to speak of Programs alone may have been meant to limit a server.
    for preset in access.presets if access.config.mcp.mode is AccessMode.NONE else access.selection.presets:
        for message in idle_selectors(catalog, preset):
            readiness.warn(Code.MISSING_REFERENCE, message, "tools.presets")
    for index, policy in enumerate(access.config.tools.policies):
        _check_arguments(catalog, policy, f"tools.policies[{index}]", readiness)
    _check_denied("skill", access.config.skills.disabled, catalog.skills, "skills.disabled", readiness)
    _check_denied("MCP server", access.config.mcp.disabled, catalog.servers, "mcp.disabled", readiness)


def tool_suggestion(catalog: Catalog, name: str) -> str:
    """Return " Did you mean …?", or nothing. The commonest slip is to leave out the server's name."""

    def suggest() -> str:
        written = name.removeprefix("mcp__")  # As other products write a server's tool.
        if is_glob(name):
            served = _matching(catalog, f"*__{written}")
            return f' Did you mean "{served[0].server}__{written}"?' if served else ""
        # A whole name wins over a name within a server.
        names = {tool.partition("__")[2].lower(): tool for tool in reversed(catalog.tools) if "__" in tool}
        names |= {tool.lower(): tool for tool in (*catalog.tools, *ACTING_TOOLS)}
        near = get_close_matches(written.lower(), names, n=1, cutoff=0.7)
        return f' Did you mean "{names[near[0]]}"?' if near else ""

    return catalog.remember(("suggestion", name), suggest)


def idle_selectors(catalog: Catalog, preset: Preset) -> list[str]:
    """Say which includes and excludes name what doesn't exist. A risk that no tool has at present is no slip."""

    def find() -> list[str]:
        found: list[str] = []
        for verb, selectors in (("includes", preset.include), ("excludes", preset.exclude)):
            owner = f', which the preset "{preset.id}" {verb}'
            for selector in selectors:
                if message := _idle_selector(catalog, selector, owner, suggests=len(found) < _SUGGESTED):
                    found.append(message)
        return list(dict.fromkeys(found))

    return catalog.remember(("idle selectors", preset.id, repr((preset.include, preset.exclude))), find)


def _idle_selector(catalog: Catalog, selector: ToolSelector, owner: str, suggests: bool) -> str | None:
    name = selector.name
    servers = Globs([selector.server or "*"])
    if selector.server not in (None, "*") and not any(server in servers for server in catalog.servers):
        hint = did_you_mean(str(selector.server), catalog.servers)
        return f'There is no MCP server "{selector.server}"{owner}.{hint}'
    if name is None or name == "*":
        return None
    tools = [tool for tool in _matching(catalog, name) if tool.name in catalog.tools]
    if any(selector.server is None or (tool.server and tool.server in servers) for tool in tools):
        return None
    if tools:
        served = f"{selector.server}__{name}"
        hint = f' Did you mean "{served}"?' if _matching(catalog, served) else ""
        return f'"{name}"{owner}, is no tool of "{selector.server}".{hint}'
    return f'There is no tool "{name}"{owner}.{tool_suggestion(catalog, name) if suggests else ""}'


def _guarded_names(access: Access) -> Iterator[tuple[str, str, str]]:
    """Yield each tool's name or glob that a guard holds, after the path of its field and before words on its owner."""
    tools = access.config.tools
    for name in tools.disabled:
        if name != "*":
            yield "tools.disabled", name, ""
    for index, policy in enumerate(tools.policies):
        for name in policy.tools:
            yield f"tools.policies[{index}].tools", name, ""
    for name in tools.resources:
        if not is_glob(name):  # See `_check_resource_names` in capabilities.py.
            yield format_path(("tools", "resources", name)), name, ""
    for preset in access.presets:
        for selector in preset.exclude:
            # An exclude of nothing is among the idle selectors. This one may mean a Program's namesake.
            if selector.name and selector.name in access.catalog.programs and not selector.server:
                yield "tools.presets", selector.name, f', which the preset "{preset.id}" excludes'
    if project := access.catalog.projects.get(access.config.environment.project or ""):
        for name in project.definition.denied_tools:
            yield "environment.project", name, f', which the project "{project.id}" denies'


def _matching(catalog: Catalog, name: str) -> list[Tool]:
    """Return the tools that a name or a glob matches.

    A guard also holds for the runs below its agent, so any tool of the catalog counts.
    """
    if not is_glob(name):
        tool = catalog.tools.get(name) or ACTING_TOOLS.get(name)
        return [tool] if tool else []

    def match() -> list[Tool]:
        wanted = Globs([name])
        return [tool for tool in (*catalog.tools.values(), *ACTING_TOOLS.values()) if tool.name in wanted]

    return catalog.remember(("matching", name), match)


def _served_namesake(access: Access, name: str) -> str | None:
    """Return `shop__refund` if the agent gets that unguarded, and doesn't select the Program `refund`."""
    catalog = access.catalog
    tools = access.config.tools
    if name not in catalog.programs or access.selects_program(catalog.programs[name]):
        return None
    served = (catalog.tools.get(f"{server}__{name}") for server in catalog.servers)
    namesakes = [tool.name for tool in served if tool and access.tool(tool) is None]
    if not namesakes:
        return None
    guarded = Globs([*tools.resources, *(each for policy in tools.policies for each in policy.tools)])
    return next((namesake for namesake in namesakes if namesake not in guarded), None)


def _check_arguments(catalog: Catalog, policy: CallPolicy, path: str, readiness: Readiness) -> None:
    if not policy.when:
        return
    schemas = [tool.parameters for name in policy.tools for tool in _matching(catalog, name)]
    if not schemas or any(schema.get("additionalProperties") for schema in schemas):
        return
    known = {argument for schema in schemas for argument in schema.get("properties", {})}
    for index, condition in enumerate(policy.when):
        argument = str(parse_path(condition.argument)[0])
        if argument not in known:
            message = f'No tool of this policy has an argument "{argument}".{did_you_mean(argument, sorted(known))}'
            readiness.warn(Code.MISSING_REFERENCE, message, f"{path}.when[{index}].argument")


def _check_denied(noun: str, denied: list[str], existing: Collection[str], path: str, readiness: Readiness) -> None:
    for index, name in enumerate(denied):
        matches = any(map(Globs([name]).__contains__, existing)) if is_glob(name) else name in existing
        if not matches and name != "*":
            hint = did_you_mean(name, existing) if index < _SUGGESTED else ""
            readiness.warn(Code.MISSING_REFERENCE, f'There is no {noun} "{name}" to deny.{hint}', path)
