"""Runs that use less than their agent allows."""

from dataclasses import replace
from enum import StrEnum

from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.resolver.assessment import assess
from retinue.resolver.instructions import instruction_parts
from retinue.resolver.resolution import Resolution, ValueSource
from retinue.spec.config import AgentConfig, parse_config
from retinue.spec.patch import Leaves, Patch


class Shape(StrEnum):
    """How much of the loop a run has."""

    ORDINARY = "ordinary"
    TOOL_FREE = "tool_free"  # No Programs, MCP, skills or memory tools.
    SINGLE = "single"  # Tool-free, and the first answer is the last.


def without_tools(session: Session, resolution: Resolution, web_search: bool) -> Resolution:
    """Return the resolution with no tools, skills or servers.

    It is assessed again, so that a tool which the run won't have can't block it.
    """
    if web_search and not resolution.config.tools.web_search:
        cause = "Web search needs tools.web_search, in this config and in each run above this one."
        raise refusal(Code.FORBIDDEN, cause, "web_search")
    edits: Leaves = {(section, "mode"): "none" for section in ("tools", "skills", "mcp")}
    patch = Patch(edits | {("mcp", "required"): [], ("tools", "web_search"): web_search})
    config = parse_config(AgentConfig, patch.apply(resolution.config.document()))
    before = resolution.assessment
    access = before.access
    agent_key = resolution.agent.key if resolution.agent else None
    assessment = assess(session, access.catalog, config, before.files, access.grants, access.ceiling, agent_key)
    return replace(
        resolution,
        config=config,
        assessment=assessment,
        instructions=instruction_parts(config, assessment.files, assessment.access),
        layers=[*resolution.layers, (ValueSource.OVERRIDE, patch)],
    )
