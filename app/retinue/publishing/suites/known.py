"""What a case may name. Without this, a misspelt name would pass as "not called"."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from retinue.agents.heads import find_agent
from retinue.agents.versions.versions import targeted_version
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.resolver.access import Access
from retinue.resolver.acting_tools import TOOL_FLAGS
from retinue.spec.config import AgentConfig
from retinue.spec.flows.names import LLM
from retinue.spec.flows.references import ReferenceKind, references

_DELEGATE = "delegate"
_OWN_TOOLS = ("tool_search", "load_skill", "read_skill_file", "memory_search", "memory_remember", "memory_forget")


@dataclass(frozen=True)
class Known:
    slots: Collection[str]
    routes: Collection[str]
    tools: Collection[str]  # Also those that the agent isn't offered: a case may be there to keep that so.
    agents: Collection[str]


def known_to(session: Session, actor: Actor, access: Access, named: Collection[str] = ()) -> Known:
    """An agent that may delegate can reach any other, so each of the `named` agents that exists counts then."""
    config = access.config
    below: dict[str, AgentConfig] = {}
    waiting = [*_targets(config), *(named if _DELEGATE in access.offer.tools else ())]
    while waiting:
        agent_id = waiting.pop()
        if agent_id not in below and (agent := find_agent(session, actor, agent_id)):
            below[agent_id] = (targeted_version(session, agent) or agent).stored.config
            waiting += _targets(below[agent_id])
    of_flows = (name for each in (config, *below.values()) for name in _flow_tools(each))
    tools = {*access.catalog.tools, *_OWN_TOOLS, *TOOL_FLAGS, *of_flows, *(["finish"] if below else ())}
    return Known(list(config.state), list(config.routes), tools, list(below))


def _targets(config: AgentConfig) -> list[str]:
    return [reference.name for reference in references(config, ReferenceKind.AGENT)]


def _flow_tools(config: AgentConfig) -> Iterator[str]:
    yield from (f"set_{name}" for name, slot in config.state.items() if LLM in slot.set_by)
    yield from (f"verify_{name}" for name in config.verifiers)
    yield from ("request_human" for route in config.routes.values() if route.human)
    if config.routes:
        yield "forward_request"
