"""What would be published, and the hash that ties a test run to it."""

from retinue.agents.stored import Stored, hashes, split
from retinue.agents.versions import Contents
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.resolver.pins import current_pins
from retinue.resolver.resolution import Resolution, Selection, resolve


def contents_of(session: Session, resolution: Resolution) -> Contents:
    """Of the draft, the head or the version that was resolved, without its overrides."""
    agent, assessment = resolution.agent, resolution.assessment
    if agent is None:
        raise refusal(Code.INVALID, "An inline config can't be published.", "config")
    if resolution.version:
        return resolution.version
    stored = agent.stored
    if resolution.is_draft:
        fields, texts = split(resolution.base.document())
        stored = Stored(agent.key, fields, hashes(texts))
    return Contents(stored, current_pins(session, assessment.access.catalog, resolution.base, assessment.files))


def config_hash(session: Session, actor: Actor, selection: Selection) -> str:
    """Over the config and all that a version pins. A draft, the head it becomes and its version have the same."""
    return contents_of(session, resolve(session, actor, selection)).hash
