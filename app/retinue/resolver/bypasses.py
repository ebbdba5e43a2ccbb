"""Finds the ways round an agent's gates: tools that a route guards or binds, and that are open beside it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sqlmodel import col, select

from retinue.agents.grants import grants_of
from retinue.agents.heads import SavedAgent, agents_by_key
from retinue.agents.tables import AgentRow
from retinue.agents.versions import live_versions
from retinue.catalog.current import current_catalog
from retinue.catalog.entries import Tool
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.globs import Globs
from retinue.core.paths import format_path
from retinue.core.problems import Code, Problem
from retinue.resolver.access import Access
from retinue.resolver.pins import pinned_catalog
from retinue.spec.calls import Bind, CallAction, route_name, state_path
from retinue.spec.config import AgentConfig
from retinue.spec.delegation import DELEGATE, guarded_agents, is_guarded, named_agents
from retinue.spec.flows.references import ReferenceKind, references
from retinue.spec.flows.routes import Route
from retinue.spec.flows.unset_slots import opens_to_strangers, undecided_gates

# These built-in Programs read and change nothing that a gate could be there to protect.
_HARMLESS_CATEGORIES = ("Basics", "Agents")
_NAMED = 10


@dataclass(frozen=True)
class Bypass:
    route: str
    tool: str
    through: str | None = None  # Another route that leaves the tool unbound. None if the agent has it itself.


class LiveAccess:
    """What the live versions of agents may use. `becoming` stands in for those that are being published."""

    def __init__(self, session: Session, actor: Actor, becoming: Mapping[str, Access] | None = None) -> None:
        self._session = session
        self._actor = actor
        self._known: dict[str, Access | None] = dict(becoming or {})

    def of(self, agent_id: str) -> Access | None:
        """Return None for an agent that is missing, unpublished or hidden from the actor."""
        self.load([agent_id])
        return self._known[agent_id]

    def load(self, ids: Iterable[str]) -> None:
        """Read these agents together, in four queries."""
        wanted = {*ids} - self._known.keys()
        if not wanted:
            return
        self._known |= dict.fromkeys(wanted)
        living = select(AgentRow.key).where(col(AgentRow.id).in_(wanted), col(AgentRow.deleted_at).is_(None))
        self.add([*filter(None, agents_by_key(self._session, self._actor, self._session.exec(living).all()))])

    def add(self, agents: Sequence[SavedAgent]) -> None:
        published = [agent for agent in agents if agent.live_version]
        if not published:
            return
        session = self._session
        catalog = current_catalog(session)
        grants = grants_of(session, [agent.key for agent in published])
        for agent, version in zip(published, live_versions(session, published), strict=True):
            if version:
                config = version.stored.config
                pinned = pinned_catalog(session, catalog, version, config)
                self._known[agent.id] = Access(pinned, config, grants[agent.key], True)

    def behind(self, config: AgentConfig, route: str) -> list[Access]:
        """Return the route's agents, and all that those route to."""
        found: dict[str, Access] = {}
        ids = targets_of(config, route)
        while ids:
            self.load(ids)
            level = {name: access for name in sorted(ids) if (access := self._known[name])}
            found |= level
            ids = {name for access in level.values() for name in targets_of(access.config)} - found.keys()
        return list(found.values())


def targets_of(config: AgentConfig, route: str | None = None) -> set[str]:
    """Return the ids of the agents that one route leads to, or that any does."""
    return {found.name for found in references(config, ReferenceKind.AGENT) if route in (None, found.path[1])}


def bypasses(front: Access, live: LiveAccess) -> list[Bypass]:
    found = []
    for name, route in sorted(front.config.routes.items()):
        for behind in live.behind(front.config, name) if is_guarded(route) else ():
            for tool in sorted(front.offer.tools & behind.offer.tools):
                if _is_open(front.config, name, behind.config, front.catalog.tools[tool]):
                    found.append(Bypass(name, tool))
            found += _side_doors(front.config, name, behind, live)
    return list(dict.fromkeys(found))


def bypass_problems(found: list[Bypass]) -> Iterator[Problem]:
    for route, through in dict.fromkeys((bypass.route, bypass.through) for bypass in found):
        tools = [bypass.tool for bypass in found if (bypass.route, bypass.through) == (route, through)]
        named = ", ".join(tools[:_NAMED]) + (f" and {len(tools) - _NAMED:,} more" if len(tools) > _NAMED else "")
        way = f'the route "{through}" leaves unbound' if through else "the agent can also call itself"
        message = f'The route "{route}" guards {named}, which {way}, for anyone.'
        yield Problem(Code.NOT_READY, message, format_path(("routes", route)))


def open_decisions(session: Session, agents: Sequence[SavedAgent], heads: Sequence[Access]) -> list[list[Problem]]:
    """Return, for each agent, what is left to decide about the config that answers when no user is there.

    That is the live version, which may be older than the publish checks, or than a change to a sub-agent.
    """
    actor = agents[0].seen_by if agents else None
    if actor is None or actor.agent_key:
        return [[] for _ in agents]
    live = LiveAccess(session, actor)
    live.add(agents)
    fronts = [live.of(agent.id) if agent.live_version else None for agent in agents]
    live.load(name for front in fronts if front for name in guarded_agents(front.config))
    decisions = []
    for agent, head, front in zip(agents, heads, fronts, strict=True):
        if front is None:
            decisions.append(list(_idle_delegate(head)) if head.config.heartbeat.enabled else [])
            continue
        found = [*_idle_delegate(front), *undecided_gates(front.config), *bypass_problems(bypasses(front, live))]
        decisions.append([Problem(p.code, f"In live version {agent.live_version}: {p.message}", p.path) for p in found])
    return decisions


def _idle_delegate(access: Access) -> Iterator[Problem]:
    if DELEGATE in access.offer.tools and not named_agents(access.config) - guarded_agents(access.config):
        message = (
            "It has delegate, and names no agent to delegate to. So it reaches none for visitors, heartbeats and "
            "tasks. Name those that it may reach, or deselect delegate."
        )
        yield Problem(Code.NOT_READY, message, "tools.agents")


def binds_of(config: AgentConfig, tool: Tool) -> Mapping[str, Bind]:
    resource = config.tools.resources.get(tool.name)
    return resource.bind if resource else {}


def _bound_by(route: Route, behind: AgentConfig, tool: Tool) -> set[str]:
    """Return the tool's arguments that get their values from the route."""
    by_name: set[str] = route.bind.keys() & tool.parameters.get("properties", {}).keys()
    return by_name | {argument for argument, bind in binds_of(behind, tool).items() if route_name(bind)}


def _side_doors(front: AgentConfig, name: str, behind: Access, live: LiveAccess) -> Iterator[Bypass]:
    """Yield the tools that this route binds, and that a stranger reaches unbound by another."""
    route = front.routes[name]
    if not route.bind:
        return
    for other_name, other in sorted(front.routes.items()):
        if other_name == name or not opens_to_strangers(other.when, front.state):
            continue
        for beside in filter(None, map(live.of, sorted(targets_of(front, other_name)))):
            for shared in sorted(behind.offer.tools & beside.offer.tools):
                tool = beside.catalog.tools[shared]
                unbound = _bound_by(route, behind.config, tool) - {*other.bind, *binds_of(beside.config, tool)}
                if unbound and not _is_out_of_play(beside.config, tool):
                    yield Bypass(name, shared, other_name)


def _is_out_of_play(config: AgentConfig, tool: Tool) -> bool:
    """Whether having the tool lets this agent do nothing that matters."""
    if tool.source == "builtin" and tool.category in _HARMLESS_CATEGORIES:
        return True
    blocks = (rule for rule in config.tools.policies if rule.action is CallAction.BLOCK and not rule.when)
    return any(tool.name in Globs(rule.tools) for rule in blocks)


def _is_open(front: AgentConfig, name: str, behind: AgentConfig, tool: Tool) -> bool:
    """Whether the front agent can call the tool with less in its way than its route puts there."""
    if _is_out_of_play(front, tool):
        return False
    route = front.routes[name]
    own = binds_of(front, tool)
    bound = _bound_by(route, behind, tool)
    if bound - own.keys():
        return True
    # A call is refused while a slot that it binds is unset, so binding what the route binds stands in for the gate.
    return route.when is not None and not any(state_path(own[argument]) for argument in bound)
