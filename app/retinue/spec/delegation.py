"""Which other agents a config lets its runs call, and which it keeps behind its routes."""

from collections.abc import Iterable

from retinue.spec.calls import Bind, state_path
from retinue.spec.config import AgentConfig
from retinue.spec.flows.names import LLM
from retinue.spec.flows.references import ReferenceKind, references
from retinue.spec.flows.routes import Route
from retinue.spec.flows.unset_slots import opens_to_strangers

DELEGATE = "delegate"


def is_guarded(route: Route) -> bool:
    """Whether calling the route's target in another way would skip a gate or a bind."""
    return route.when is not None or bool(route.bind)


def needs_trusted_slot(config: AgentConfig, binds: Iterable[Bind]) -> bool:
    """Whether one of the binds takes a slot that the model can't write. Nothing is called while that is unset."""
    slots = (config.state[path.partition(".")[0]] for bind in binds if (path := state_path(bind)))
    return any(LLM not in slot.set_by for slot in slots)


def stops_strangers(config: AgentConfig, name: str) -> bool:
    """Whether this route can be taken only once the host or a verifier has vouched for something."""
    route = config.routes[name]
    return not opens_to_strangers(route.when, config.state) or needs_trusted_slot(config, route.bind.values())


def kept_from_strangers(config: AgentConfig) -> set[str]:
    """Return the ids of the targets of the routes that stop strangers."""
    targets = references(config, ReferenceKind.AGENT)
    return {target.name for target in targets if stops_strangers(config, str(target.path[1]))}


def guarded_agents(config: AgentConfig) -> set[str]:
    """Return the ids of the agents that only a route may call."""
    targets = references(config, ReferenceKind.AGENT)
    return {target.name for target in targets if is_guarded(config.routes[str(target.path[1])])}


def named_agents(config: AgentConfig) -> set[str]:
    """Return the ids in `tools.agents`, and those of the routes' targets."""
    return {*config.tools.agents, *(target.name for target in references(config, ReferenceKind.AGENT))}
