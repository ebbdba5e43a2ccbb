"""What an agent may do when it acts itself: through its key, a run token or a tool."""

from retinue.agents.heads import SavedAgent, find_agent
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.problems import Code, Refused, refusal
from retinue.spec.permissions import Flag


def acting_agent(session: Session, actor: Actor) -> SavedAgent:
    """Return the head of the agent that is acting, and refuse any other actor."""
    if actor.agent_key is None:
        raise refusal(Code.FORBIDDEN, "This takes an agent's key with the scope `agent`, or a run token.")
    try:
        agent = find_agent(session, actor, actor.name)
    except Refused:  # It was deleted: its id is free, or is another agent's by now.
        agent = None
    if agent is None:
        raise refusal(Code.FORBIDDEN, f'The agent "{actor.name}" has been deleted.')
    return agent


def require_may(session: Session, actor: Actor, flag: Flag | str) -> None:
    """Refuse unless the actor is a user who may edit, or an agent whose head has the flag."""
    flag = Flag(flag)
    if actor.is_public:
        raise refusal(Code.FORBIDDEN, f"A run from a public entry may not {flag.replace('_', ' ')}.")
    if actor.agent_key is None:
        actor.require(Permission.EDIT)
        return
    permissions = acting_agent(session, actor).stored.config.permissions
    if not permissions.allows(flag):
        why = "it has low trust" if getattr(permissions, flag) else f"permissions.{flag} is off"
        raise refusal(Code.FORBIDDEN, f'The agent "{actor.name}" may not {flag.replace("_", " ")}: {why}.')
