"""Agents that are offered in the chat."""

from tests.support.publishing import publish, publishable


def offer(api, agent, audience="everyone", *shared_with, **fields):
    """Each of `shared_with` is a person or a group's id, and gets a share to chat."""
    revision = api.agent(agent["id"], "sharing { revision }")["sharing"]["revision"]
    shares = [{"granteeId": getattr(who, "id", who), "level": "CHAT"} for who in shared_with]
    api.ok("shareAgent", id=agent["id"], expectedRevision=revision, offered=audience.upper(), shares=shares, **fields)
    return agent


def offered(api, model, *shared_with, **changes):
    """A published agent for these people."""
    return offer(api, publish(api, publishable(api, model, **changes)), "shared", *shared_with)


def with_tools(*names, **resources):
    return {"mode": "SELECTED", "allowed": list(names), "resources": resources}
