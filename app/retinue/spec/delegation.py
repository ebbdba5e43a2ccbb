"""Which other agents a config lets its runs call, and which it keeps behind its routes."""

from retinue.spec.config import AgentConfig
from retinue.spec.flows.references import ReferenceKind, references
from retinue.spec.flows.routes import Route

DELEGATE = "delegate"


def is_guarded(route: Route) -> bool:
    """Whether calling the route's target in another way would skip a gate or a bind."""
    return route.when is not None or bool(route.bind)


def guarded_agents(config: AgentConfig) -> set[str]:
    """Return the ids of the agents that only a route may call."""
    targets = references(config, ReferenceKind.AGENT)
    return {target.name for target in targets if is_guarded(config.routes[str(target.path[1])])}


def named_agents(config: AgentConfig) -> set[str]:
    """Return the ids in `tools.agents`, and those of the routes' targets."""
    return {*config.tools.agents, *(target.name for target in references(config, ReferenceKind.AGENT))}
