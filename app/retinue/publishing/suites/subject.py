"""What a suite run says something about: a config with its pins, and the sub-agents below it."""

from collections.abc import Collection
from dataclasses import dataclass

from retinue.agents.heads import agents_by_id
from retinue.agents.versions.pins import Contents
from retinue.agents.versions.versions import live_versions
from retinue.core.data.canonical import json_hash
from retinue.core.db import Session
from retinue.resolver.contents import contents_of_head


@dataclass(frozen=True)
class Subject:
    agent_key: int
    config_hash: str
    sub_agents_hash: str  # Empty if it has none.


def subject_of(session: Session, contents: Contents, heads: Collection[str] = ()) -> Subject:
    """Each sub-agent counts as its live version, unless it has none or is among the `heads`."""
    hashes: dict[str, str] = {}
    waiting = set(contents.pins.agents)
    while waiting:
        agents = agents_by_id(session, waiting)
        waiting = set()
        for agent, live in zip(agents, live_versions(session, agents), strict=True):
            below = live if live and agent.id not in heads else contents_of_head(session, agent)
            hashes[agent.id] = below.hash
            waiting.update(below.pins.agents)
        waiting -= hashes.keys()
    return Subject(contents.stored.agent_key, contents.hash, json_hash(hashes) if hashes else "")
