"""The routes that lead to an agent."""

from sqlalchemy import String, cast
from sqlmodel import col, select

from retinue.agents.heads import SavedAgent
from retinue.agents.lifecycle import Footprint
from retinue.agents.tables import AgentRow
from retinue.auth.share_rule import permitted
from retinue.core.db import Session
from retinue.spec.flows.names import as_map


def route_footprint(session: Session, agent: SavedAgent) -> Footprint:
    routes = col(AgentRow.document)["routes"]
    query = select(AgentRow.id, routes).where(
        AgentRow.key != agent.key,
        permitted(agent.seen_by, AgentRow.key),
        col(AgentRow.deleted_at).is_(None),
        cast(routes, String).contains(f'"{agent.id}"', autoescape=True),
    )
    return Footprint(
        referenced=[
            f'The route "{name}" of {other}, which can\'t run without this agent'
            for other, found in session.exec(query.order_by(col(AgentRow.id)))
            for name, route in sorted(found.items())
            if agent.id in (route.get("agent"), *map(as_map(route.get("loop")).get, ("worker", "critic")))
        ]
    )
