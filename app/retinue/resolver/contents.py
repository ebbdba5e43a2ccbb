"""What would be published, and the hash that ties a test run to it."""

from retinue.agents.access.grants import grants_of
from retinue.agents.heads import SavedAgent
from retinue.agents.stored import ManagedFiles, Stored, hashes, split
from retinue.agents.versions.pins import Candidate, Contents
from retinue.catalog.current import current_catalog
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.resolver.access import Access
from retinue.resolver.assessment import assess
from retinue.resolver.pins import candidate
from retinue.resolver.resolution import Resolution


def contents_of(session: Session, resolution: Resolution) -> Contents:
    """Return the contents of the draft, the head or the version that was resolved, without its overrides."""
    return resolution.version or candidate_of(session, resolution)


def candidate_of(session: Session, resolution: Resolution) -> Candidate:
    """Return what publishing the resolved draft or head would hold.

    A draft, the head that it becomes and that version have the same hash.
    """
    agent = resolution.agent
    assessment = resolution.assessment
    if agent is None:
        raise refusal(Code.INVALID, "An inline config can't be published.", "config")
    stored = agent.stored
    if resolution.is_draft:
        fields, texts = split(resolution.base.document())
        stored = Stored(agent.key, fields, hashes(texts))
    resolved = assessment.access
    access = Access(resolved.catalog, resolution.base, resolved.grants, resolved.calls_tools)
    return candidate(session, stored, access, assessment.files)


def contents_of_head(session: Session, agent: SavedAgent) -> Candidate:
    stored = agent.stored
    grants = grants_of(session, [agent.key])[agent.key]
    found = assess(session, current_catalog(session), stored.config, ManagedFiles(session, stored), grants)
    return candidate(session, stored, found.access, found.files)
