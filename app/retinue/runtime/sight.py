"""Which runs, conversations and pauses the shares of agents leave to someone, as conditions on a query."""

from sqlalchemy import ColumnElement, exists, insert, select, true
from sqlalchemy.orm import aliased
from sqlmodel import col

from retinue.auth.share_rule import is_bound, open_to
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.runtime.tables import Caller, Conversation, Pause, Run

_OTHER = aliased(Run)


def note_callers(session: Session, run_id: str, parent: Run) -> None:
    above = select(col(Caller.agent_key)).where(col(Caller.run_id) == parent.id)
    for key in {parent.agent_key, *session.run(above).scalars()} - {None}:
        session.run(insert(Caller), run_id=run_id, agent_key=key)


def run_open_to(user_id: object, permission: Permission = Permission.READ, run: type[Run] = Run) -> ColumnElement[bool]:
    """A child run holds what the agents above it wrote, so it takes a share of each."""
    above = exists().where(col(Caller.run_id) == run.id, ~open_to(user_id, Caller.agent_key, permission))
    return open_to(user_id, run.agent_key, permission) & ~above.correlate_except(Caller)


def pause_open_to(user_id: object) -> ColumnElement[bool]:
    asking = exists().where(col(_OTHER.id) == Pause.run_id, run_open_to(user_id, Permission.RESPOND, _OTHER))
    return asking.correlate_except(_OTHER)


def runs_for(actor: Actor, permission: Permission = Permission.READ) -> ColumnElement[bool]:
    return run_open_to(actor.user_id, permission) if is_bound(actor) else true()


def pauses_for(actor: Actor) -> ColumnElement[bool]:
    """Those that they may answer."""
    return pause_open_to(actor.user_id) if is_bound(actor) else true()


def conversations_for(actor: Actor) -> ColumnElement[bool]:
    """One that has gone from agent to agent takes a share of each."""
    if not is_bound(actor):
        return true()
    hidden = exists().where(col(_OTHER.conversation_id) == Conversation.id, ~run_open_to(actor.user_id, run=_OTHER))
    return open_to(actor.user_id, Conversation.agent_key) & ~hidden.correlate_except(_OTHER)
