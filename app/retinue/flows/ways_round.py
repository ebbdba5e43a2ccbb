"""Keeps a run from routing to an agent that a run above it has behind a gate."""

from itertools import pairwise

from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.runtime.attempt.children import behind_gates, config_of, delegator_of
from retinue.runtime.events import Delegated, RouteTaken
from retinue.runtime.records import events_after, lineage
from retinue.runtime.tables import Run
from retinue.spec.delegation import is_guarded, kept_from_strangers, stops_strangers


def require_no_way_round(session: Session, run: Run, route: str, agent_id: str) -> None:
    """Refuse the route's target, unless the request has passed a gate since the run that guards that agent."""
    config = config_of(run)
    refused = refusal(Code.FORBIDDEN, f'A run above this one keeps "{agent_id}" behind a gate.')
    delegator = delegator_of(session, run)
    if delegator and not is_guarded(config.routes[route]) and agent_id in behind_gates(session, delegator):
        raise refused
    if stops_strangers(config, route):
        return
    for child, above in pairwise(reversed(lineage(session, run.id))):
        if "routes" not in above.snapshot["config"]:
            continue
        router = config_of(above)
        taken = _route_to(session, above, child)
        if taken and stops_strangers(router, taken):
            return
        if agent_id in kept_from_strangers(router):
            raise refused


def _route_to(session: Session, parent: Run, child: Run) -> str | None:
    """Return the name of the route that began the child. None if a model or code asked for it by its id."""
    stored = events_after(session, parent.id)
    calls = {event.data["run_id"]: event.data["call_id"] for event in stored if event.kind == Delegated.kind}
    routes = {event.data["call_id"]: str(event.data["route"]) for event in stored if event.kind == RouteTaken.kind}
    return routes.get(calls.get(child.id))
