"""A foreign agent's one list of tools, as our three selections. None comes out wider than it went in."""

from collections import defaultdict
from itertools import chain

from retinue.catalog.skills.rules import name_from
from retinue.core.data.canonical import Document
from retinue.imports.formats.reading import AgentReading
from retinue.imports.formats.vocabulary import DELEGATE, MEMORY, SKILLS, WEB_SEARCH
from retinue.imports.plan.context import ImportContext
from retinue.imports.plan.tools import arguments_of
from retinue.runtime.attempt.children import MAX_DEPTH
from retinue.spec.access import AccessMode
from retinue.spec.patch import Leaves
from retinue.spec.tool_names import catalog_name


def sub_agents(scope: ImportContext, agent: AgentReading) -> list[str]:
    limited = (arguments_of(tool) for tool in agent.tools)
    named = [name for tool, names in limited if agent.vocabulary.get(tool.lower()) == DELEGATE for name in names]
    return list(
        dict.fromkeys(scope.agent_id(name, agent.source) for name in (*agent.sub_agents, *named) if name != "*")
    )


def selections(scope: ImportContext, agent: AgentReading, agent_id: str, has_web_search: bool) -> Leaves:
    is_all = agent.tools_mode is AccessMode.ALL
    denied = list(dict.fromkeys(name for tool in agent.denied for name in scope.tools.denial(agent, tool)))
    asked = [name for tool in agent.tools for name in scope.tools.map(agent, tool) if name not in denied]
    programs = [name for name in dict.fromkeys(asked) if "__" not in name and not name.startswith("@")]
    if WEB_SEARCH in asked and not has_web_search:
        programs.append("web_search")
    served = _by_server(scope, agent, asked)
    # An agent that takes every tool still gets no more of a server than the server's own definition lists.
    listed = [catalog_name(server, tool) for server, tools in scope.only_tools.items() for tool in tools if is_all]
    skills = [scope.skills.find(name, agent.source) or name_from(name) or name for name in agent.skills]
    has_skills = (is_all or SKILLS in asked) and SKILLS not in denied
    found: Leaves = {
        ("tools", "mode"): agent.tools_mode,
        ("tools", "allowed"): programs + listed,
        ("tools", "disabled"): [name for name in denied if not name.startswith("@")],
        ("tools", "web_search"): WEB_SEARCH in asked and has_web_search,
        ("tools", "agents"): list(scope.team.get(agent_id, ())),
        ("tools", "policies"): _delegation(scope, agent_id),
        ("skills", "mode"): "selected" if skills else "all" if has_skills else "none",
        ("skills", "allowed"): skills,
        ("mcp", "mode"): "all" if is_all else "selected" if served else "none",
        ("mcp", "allowed"): [name for server, tools in served.items() for name in tools or [server]],
    }
    return found | ({("memory", "mode"): "read_write"} if MEMORY in asked else {})


def _by_server(scope: ImportContext, agent: AgentReading, asked: list[str]) -> dict[str, list[str]]:
    """Return the tools that the agent gets of each server. An empty list means all of them."""
    served: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(asked):
        if "__" in name:
            served[name.partition("__")[0]].append(name)
    if agent.tools_mode is AccessMode.SELECTED:
        for server in (scope.tools.server(name, agent.source) for name in agent.servers):
            served.setdefault(server, [f"{server}__*"])
    return {
        server: [catalog_name(server, tool) for tool in scope.only_tools.get(server, ())]
        if f"{server}__*" in tools
        else tools
        for server, tools in served.items()
    }


def _delegation(scope: ImportContext, agent_id: str) -> list[Document]:
    """Return the policy that limits whom the agent may delegate to.

    It holds for the runs below it too, so it also allows the sub-agents' own sub-agents.
    """
    own = scope.team.get(agent_id)
    if not own:
        return []
    reached = dict.fromkeys(own)
    for _ in range(MAX_DEPTH - 1):
        reached |= dict.fromkeys(chain.from_iterable(scope.team.get(member, ()) for member in reached))
    return [
        {
            "tools": ["delegate"],
            "action": "block",
            "when": [{"argument": "agent", "op": "not_in", "value": list(reached)}],
            "reason": f"Delegate to one of: {', '.join(own)}"[:500],
        }
    ]
