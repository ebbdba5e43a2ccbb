"""Hooks for changes to agents.

Each is called in the transaction that makes the change, which holds the agent's lock.
"""

from retinue.agents.heads import SavedAgent
from retinue.core.actor import Actor
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.hooks import Hook

# It gets what the footprints of the agent's deletion asked to keep.
agent_restored: Hook[[Session, Actor, SavedAgent, Document], None] = Hook()
# It gets the key of a deleted agent that can't be restored any more.
agent_purged: Hook[[Session, int], None] = Hook()
