"""An agent's fetch of a secret, which through a run token may be a user's own."""

from retinue.agents.access import keys
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.runtime.records import run_by_id
from retinue.runtime.snapshots import snapshot_of


def fetch_secret(session: Session, actor: Actor, alias: str) -> str:
    person_id = snapshot_of(session, run_by_id(session, actor.run_id)).person_id if actor.run_id else None
    return keys.fetch_secret(session, actor, alias, person_id)
