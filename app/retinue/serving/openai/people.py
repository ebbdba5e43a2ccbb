"""The agents for which a request has to say which person writes."""

from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.serving.callers import Published, find_published

_NEEDS_USER = (
    "This agent verifies people or asks staff for them, so it has to tell them apart. "
    "Send an id of the person who writes, which is the same in all their requests."
)


def require_no_person_needed(session: Session, published: Published) -> None:
    """Refuse a request that names nobody, if the agent or one that its routes lead to has verifiers or handoffs."""
    seen = {published.agent.id}
    configs = [published.config]
    while configs:
        config = configs.pop()
        if config.verifiers or any(route.human for route in config.routes.values()):
            raise refusal(Code.INVALID, _NEEDS_USER, "user")
        for route in config.routes.values():
            for agent_id in (route.loop.worker, route.loop.critic) if route.loop else (route.agent,):
                if agent_id and agent_id not in seen and (below := find_published(session, agent_id)):
                    seen.add(agent_id)
                    configs.append(below.config)
