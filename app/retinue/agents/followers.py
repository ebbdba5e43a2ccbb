"""Packages above this one that keep something in step with an agent's config. `wiring` adds them."""

from typing import Protocol

from retinue.agents.heads import SavedAgent
from retinue.core.actor import Actor
from retinue.core.db import Session


class Follower(Protocol):
    """Called in the transaction that makes the change, which holds the agent's lock."""

    def created(self, session: Session, actor: Actor, agent: SavedAgent, copied: bool) -> None:
        """`copied` says that the actor didn't write the config: it is a duplicate or an import."""

    def changed(self, session: Session, before: SavedAgent, after: SavedAgent) -> None:
        """It has another head, or another live version."""

    def deleted(self, session: Session, agent: SavedAgent) -> None: ...


FOLLOWERS: list[Follower] = []
