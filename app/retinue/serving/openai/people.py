"""The agents for which a request has to say which person writes."""

from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.serving.callers import Published, find_published
from retinue.spec.delegation import named_agents

_NEEDS_USER = (
    "This agent verifies people or asks staff for them, so it has to tell them apart. "
    "Send an id of the person who writes, which is the same in all their requests."
)


def require_no_person_needed(session: Session, published: Published) -> None:
    """Refuse a request that names nobody, if the agent or one that it can call has verifiers or handoffs."""
    seen = {published.agent.id}
    configs = [published.config]
    while configs:
        config = configs.pop()
        if config.verifiers or any(route.human for route in config.routes.values()):
            raise refusal(Code.INVALID, _NEEDS_USER, "user")
        for agent_id in named_agents(config) - seen:
            seen.add(agent_id)
            if below := find_published(session, agent_id):
                configs.append(below.config)
