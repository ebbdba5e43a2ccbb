"""What `permissions.trust` and `permissions.projects` ask of the rest of a config."""

import os
from collections.abc import Iterator
from pathlib import Path

from retinue.catalog.current import Catalog
from retinue.catalog.entries import Tool
from retinue.catalog.programs.sandbox import Sandbox
from retinue.core.data.paths import format_path
from retinue.core.problems import Code, Problem
from retinue.spec.adapter import AdapterType
from retinue.spec.config import AgentConfig
from retinue.spec.environment import looks_like_credential
from retinue.spec.flows.references import ReferenceKind, references
from retinue.spec.memory import MemoryMode
from retinue.spec.permissions import Flag

_Faults = Iterator[tuple[str, str]]  # A path, and a message.


def trust_problems(catalog: Catalog, config: AgentConfig) -> list[Problem]:
    """Return the ways in which the config breaks its trust level or its allowed projects. Each stops its runs."""
    faults = [*_projects(config), *(_low_trust(catalog, config) if config.permissions.is_low_trust else ())]
    return [Problem(Code.FORBIDDEN, message, path) for path, message in faults]


def is_confined(tool: Tool, sandbox: Sandbox | None) -> bool:
    """Tell whether a low-trust agent may call the tool.

    No sandbox holds a Python Program, which runs in the server's own process, or an MCP server, which all agents share.
    """
    if tool.source == "builtin" and tool.name == "web_fetch":
        return bool(sandbox and sandbox.network)
    return tool.source in ("builtin", "application")


def inline_credentials(config: AgentConfig) -> _Faults:
    for name, value in config.environment.env.items() if config.permissions.is_low_trust else ():
        if isinstance(value, str) and value and looks_like_credential(name):
            yield (
                format_path(("environment", "env", name)),
                "A low-trust agent holds no credential as text. Name a secret.",
            )


def _projects(config: AgentConfig) -> _Faults:
    allowed = config.permissions.projects
    memory = config.memory
    if not allowed:
        return
    if config.environment.project not in allowed:
        yield "environment.project", f"Choose one of the projects that its permissions allow: {', '.join(allowed)}."
    for space in memory.read_spaces if memory.mode is not MemoryMode.OFF else ():
        if space.startswith("project:") and space.removeprefix("project:") not in allowed:
            yield "memory.read_spaces", f'"{space}" belongs to a project that its permissions don\'t allow.'


def _low_trust(catalog: Catalog, config: AgentConfig) -> _Faults:
    permissions = config.permissions
    environment = config.environment
    memory = config.memory
    if not permissions.projects:
        yield "permissions.projects", "A low-trust agent needs at least one allowed project."
    profile = catalog.environments.get(environment.profile or "host")
    if profile is None or profile.sandbox is None:
        yield "environment.profile", "A low-trust agent needs a profile that is a sandbox."
    if config.adapter.type is AdapterType.HTTP:
        yield "adapter.type", "A low-trust agent runs in a sandbox, and an outside service is in none."
    for flag in Flag:
        if getattr(permissions, flag):
            yield f"permissions.{flag}", "A low-trust agent can't have this permission. Turn it off."
    if memory.mode is MemoryMode.READ_WRITE and memory.write_space.startswith("shared:"):
        yield "memory.write_space", "A low-trust agent writes only to its own memory, or its project's."
    project = catalog.projects.get(environment.project or "")
    folder = environment.cwd or (project and project.folder)
    if folder and config.workspace.root:
        one, other = (Path(os.path.realpath(path)) for path in (folder, config.workspace.root))
        if one.is_relative_to(other) or other.is_relative_to(one):
            yield "workspace.root", "This overlaps its working folder, so it could rewrite its own instructions."
    for used in references(config, ReferenceKind.TOOL):
        if (tool := catalog.tools.get(used.name)) and not is_confined(tool, profile.sandbox if profile else None):
            yield format_path(used.path), f'A low-trust agent can\'t call "{used.name}", which no sandbox holds.'
    yield from inline_credentials(config)
