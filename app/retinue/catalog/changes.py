"""The first step of every change to the catalog."""

from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.db.cache import bump

GENERATION = "catalog"


def begin_change(session: Session, actor: Actor, needs: Permission = Permission.ADMINISTER) -> None:
    """Check the actor's permission, and mark the cached catalog as outdated. Call this first in every write to it."""
    actor.require(needs)
    bump(session, GENERATION)
