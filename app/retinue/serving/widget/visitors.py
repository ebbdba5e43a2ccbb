"""Visitor tokens: who gets one, and for how long it is good."""

import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import delete
from sqlmodel import col, select

from retinue.agents.tables import AgentRow
from retinue.auth.users import actor_of
from retinue.core import clock
from retinue.core.actor import Actor, Entry, Permission
from retinue.core.canonical import text_hash
from retinue.core.db import Session
from retinue.core.ids import new_id
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.flows.store import open_conversation
from retinue.runtime.pauses import open_pause_of
from retinue.runtime.tables import Conversation, PauseKind, Run
from retinue.serving.admission import count_request
from retinue.serving.callers import Caller, Published, Unauthenticated, find_published, get_published
from retinue.serving.widget.tables import EmbedKey, VisitorRow
from retinue.spec.units import length_of

LIFETIME = timedelta(hours=24)


class ForeignOrigin(Refused):
    """The page that asked may not even read the refusal."""

    def __init__(self) -> None:
        super().__init__(Problem(Code.FORBIDDEN, "This origin may not use the embed key."))


@dataclass(frozen=True)
class Visitor:
    caller: Caller
    conversation_id: str | None


def published_for(session: Session, key_id: str, origin: str | None) -> Published:
    """The agent that the key opens to a page of that origin."""
    key = session.get(EmbedKey, key_id)
    published = key and find_published(session, session.get_one(AgentRow, key.agent_key).id)
    if not (key and published):
        raise refusal(Code.NOT_FOUND, "There is no such embed key, or its agent has not been published.")
    if origin not in (*key.origins, *published.config.publish.origins):
        raise ForeignOrigin
    return published


def admit_visitor(session: Session, key_id: str, origin: str | None, ip: str | None) -> str:
    """A new visitor's token, which can't be had again."""
    key = session.get(EmbedKey, key_id, with_for_update={"read": True})  # Against a revocation meanwhile.
    published, visitor_id = published_for(session, key_id, origin), new_id("visitor")
    assert key
    name = f"visitor {visitor_id[-6:]} ({key.name})"
    return _issue(session, Caller(visitor_id, name, Entry.WIDGET, published, key_id, ip), origin)


def previewed(session: Session, actor: Actor, agent_id: str) -> Published:
    actor.require(Permission.EDIT)
    return get_published(session, agent_id)


def admit_previewer(session: Session, actor: Actor, agent_id: str, ip: str | None) -> str:
    """An editor is a visitor like any other, but needs no key."""
    published, name = previewed(session, actor, agent_id), f"{actor.name} (widget preview)"
    return _issue(session, Caller(new_id("visitor"), name, Entry.WIDGET, published, None, ip), None, actor.user_id)


def find_visitor(session: Session, token: str, origin: str | None, ip: str | None) -> Visitor:
    row = session.exec(select(VisitorRow).where(VisitorRow.hash == text_hash(token))).first()
    published = row and find_published(session, row.agent_id)
    if not (row and published) or published.agent.key != row.agent_key or _has_expired(session, row, published):
        raise Unauthenticated(Problem(Code.FORBIDDEN, "This conversation has ended."))
    if row.key_id:
        if origin not in (None, row.origin):
            raise ForeignOrigin
        published_for(session, row.key_id, row.origin)  # The origin may have been taken off since.
    return Visitor(Caller(row.id, row.name, Entry.WIDGET, published, row.key_id, ip), row.conversation_id)


def conversation_for(session: Session, caller: Caller, first_message: str) -> str:
    """The visitor's only one. It exists before its first run, so that two first messages can't both be taken."""
    row = session.get(VisitorRow, caller.id, with_for_update=True)
    if row is None:
        raise Unauthenticated(Problem(Code.FORBIDDEN, "This conversation has ended."))
    if not (row.conversation_id and session.get(Conversation, row.conversation_id)):
        row.conversation_id = open_conversation(session, caller.actor, caller.published.agent, first_message).id
    return row.conversation_id


def forget_visitors(session: Session) -> None:
    session.run(delete(VisitorRow).where(col(VisitorRow.created_at) <= clock.now() - LIFETIME))


def _issue(session: Session, caller: Caller, origin: str | None, editor_id: str | None = None) -> str:
    count_request(session, caller, "visitor token")
    token, agent = f"rtv_{secrets.token_urlsafe(32)}", caller.published.agent
    session.add(
        VisitorRow(
            id=caller.id,
            hash=text_hash(token),
            name=caller.name,
            agent_id=agent.id,
            agent_key=agent.key,
            key_id=caller.key_id,
            editor_id=editor_id,
            origin=origin,
            created_at=clock.now(),
        )
    )
    return token


def _has_expired(session: Session, row: VisitorRow, published: Published) -> bool:
    try:
        if row.editor_id:
            actor_of(session, row.editor_id).require(Permission.EDIT)
    except Refused:
        return True
    now, since = clock.now(), _silent_since(session, row)
    is_idle = since is not None and now - since >= length_of(published.config.publish.idle_ttl)
    return is_idle or now - row.created_at >= LIFETIME


def _silent_since(session: Session, row: VisitorRow) -> datetime | None:
    """Since when it has been the visitor's turn. None while they wait for the agent or for staff."""
    query = select(Run).filter_by(conversation_id=row.conversation_id, parent_id=None)
    run = session.exec(query.order_by(col(Run.number).desc()).limit(1)).first() if row.conversation_id else None
    if run is None:
        return row.created_at
    pause = open_pause_of(session, run)
    return pause.created_at if pause and pause.kind == PauseKind.SECURE_INPUT else run.finished_at
