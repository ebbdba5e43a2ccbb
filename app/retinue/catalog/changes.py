from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.db.cache import bump

GENERATION = "catalog"


def begin_change(session: Session, actor: Actor, needs: Permission = Permission.ADMINISTER) -> None:
    """Comes first in every write to the catalog."""
    actor.require(needs)
    bump(session, GENERATION)
