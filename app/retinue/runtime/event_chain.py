"""Each conversation's events as an HMAC chain. Text deltas are dropped, so they are not links.

A conversation has one unfinished run, and whoever appends holds that run's row. So its head is locked at once, and
adds no wait that the run's own lock has not settled.
"""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import insert, select, update
from sqlmodel import col

from retinue.audit.chains import Head, chain_of, lock_head, moment, move_head
from retinue.audit.links import anchor
from retinue.conversations.tables import PostedMessage
from retinue.core.crypto.sealing import Keyring
from retinue.core.data.canonical import Document, Json, canonical, json_hash
from retinue.core.db import Session
from retinue.runtime.events import Finished, Paused, TextDelta, UserMessage
from retinue.runtime.tables import Event, Run

_OF_SNAPSHOT = ("snapshot_hash", "agent_id", "revision", "is_draft")
# The columns of its run that an event vouches for. Pages show these in place of the events.
VOUCHED = {
    UserMessage.kind: ("message", "agent_key", "version", "user_id", "started_by", *_OF_SNAPSHOT),
    Finished.kind: ("status", "output", "result", "problem"),
}
_ANCHORED = (Paused.kind, Finished.kind)  # The conversation may rest after these.
_SIGNED = ("run_id", "sequence", "key", "kind", "data", "run_hash")
_ADD = insert(Event)


def content_of(event: Mapping[Any, Any]) -> Json:
    return [moment(event["created_at"]), *(event[name] for name in _SIGNED)]


def run_hash(kind: str, run: Any) -> str | None:
    return json_hash([getattr(run, name) for name in VOUCHED[kind]]) if kind in VOUCHED else None


def vouches_for(event: Mapping[Any, Any], run: Any) -> bool:
    """Tell whether the run still has the values that the event was signed with.

    An event of version 0.1.0 vouches for no snapshot. The hash itself is signed, so a later one can't pass as such.
    """
    without_snapshot = [getattr(run, name) for name in VOUCHED[event["kind"]] if name not in _OF_SNAPSHOT]
    return event["run_hash"] in (run_hash(event["kind"], run), json_hash(without_snapshot))


def add_event(session: Session, run: Any, **event: Any) -> None:
    """Store an event as the next link of its chain. `run` is its row, as this transaction has advanced it."""
    if event["kind"] == TextDelta.kind:
        session.run(_ADD, **event)
        return
    event["run_hash"] = run_hash(event["kind"], run)
    before = lock_head(session, run.conversation_id)
    head = before.after(session.database.keyring, content_of(event))
    session.run(_ADD, position=head.position, mac=head.mac, **event)
    move_head(session, before, head)
    if event["kind"] in _ANCHORED:
        anchor(session, chain_of(run.agent_key), head.chain, head.position, head.mac)


def blanked_signature(keyring: Keyring, chain: str, event: Mapping[Any, Any]) -> str:
    """Sign that the link with this place and MAC now has this content. It keeps its MAC, so later links still hold."""
    return keyring.sign(f"blanked {chain} {event['position']} {event['mac']} {canonical(content_of(event))}")


def blank_event(session: Session, event: Mapping[Any, Any], data: Document) -> None:
    """Give a locked event data from which text was taken out.

    One that had been tampered with is not signed, or blanking would hide that.
    """
    chain = session.run(select(col(Run.conversation_id)).filter_by(id=event["run_id"])).scalar_one()
    signature = blanked_signature(session.database.keyring, chain, {**event, "data": data})
    row = update(Event).filter_by(run_id=event["run_id"], sequence=event["sequence"])
    session.run(row.values(data=data, blanked=signature if _is_as_signed(session, chain, event) else "broken"))


def _is_as_signed(session: Session, chain: str, event: Mapping[Any, Any]) -> bool:
    keyring = session.database.keyring
    if event["blanked"]:
        return bool(event["blanked"] == blanked_signature(keyring, chain, event))
    before = (event["position"] or 0) - 1
    of_chain = select(col(Event.mac)).join(Run, col(Run.id) == Event.run_id).where(col(Run.conversation_id) == chain)
    posted = select(col(PostedMessage.mac)).filter_by(conversation_id=chain, position=before)
    mac = session.run(of_chain.where(col(Event.position) == before)).scalar() or session.run(posted).scalar()
    return bool(event["mac"] == Head.at(keyring, chain, before, mac or "").after(keyring, content_of(event)).mac)
