"""What publishing a draft or the head would do: the checks, and how it differs from what is live."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from retinue.agents.draft_edits import Seen, edit_draft
from retinue.agents.heads import SavedAgent
from retinue.agents.managed import editable_agent
from retinue.agents.versions import Contents, PinnedSkill, Pins, RunTarget, Version, targeted_version
from retinue.catalog.skills.tables import SkillVersion
from retinue.core.actor import Actor
from retinue.core.canonical import Json
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.publishing.checks import Check, run_checks
from retinue.publishing.strangers import Opening, openings
from retinue.publishing.sub_agents import AgentGraph
from retinue.resolver.contents import contents_of
from retinue.resolver.pins import PinnedFiles, incarnations
from retinue.resolver.resolution import Resolution, Selection, resolve
from retinue.spec.diff import Change, diff

_PINNED = "pinned"  # Begins the path of a change to what a version pins.


@dataclass(frozen=True)
class Review:
    agent: SavedAgent
    config_hash: str
    live: Version | None
    checks: list[Check]
    changes: list[Change]
    openings: list[Opening]  # What a stranger could do with it.

    @property
    def is_live(self) -> bool:
        return self.live is not None and self.live.config_hash == self.config_hash

    @property
    def passes(self) -> bool:
        return all(check.passed for check in self.checks)


def review(session: Session, actor: Actor, agent_id: str, draft: bool = False) -> Review:
    resolution = resolve(session, actor, Selection(agent_id, draft=draft, target=RunTarget.HEAD))
    agent, contents = resolution.agent, contents_of(session, resolution)
    assert agent
    live = targeted_version(session, agent)
    graph = AgentGraph(session, actor, {agent.id: resolution})
    checks = run_checks(session, resolution, contents.hash, graph)
    document = resolution.base.document() if draft else agent.stored.document(session)
    changes = [
        *diff(live.stored.document(session) if live else {}, document),
        *_pin_changes(session, live, contents, resolution),
    ]
    return Review(agent, contents.hash, live, checks, changes, openings(resolution.assessment.access, graph.access))


def apply_fix(session: Session, actor: Actor, agent_id: str, seen: Seen, check_id: str, label: str = "") -> None:
    """Add a fix's edits to the actor's draft. Where a check offers several, the label says which."""
    editable_agent(session, actor, agent_id)
    checks = review(session, actor, agent_id, draft=True).checks
    fixes = (fix for check in checks if check.id == check_id for fix in check.fixes)
    patches = [fix.patch for fix in fixes if fix.patch and label in ("", fix.label)]
    if len(patches) != 1:
        raise refusal(Code.CONFLICT, "That check has no such fix now. Load the checks again.", "check")
    edit_draft(session, actor, agent_id, seen, patches[0].edits)


def _pin_changes(
    session: Session, live: Version | None, contents: Contents, resolution: Resolution
) -> Iterator[Change]:
    old, new = live.pins if live else Pins(skills={}, presets={}, outside={}), contents.pins
    existing = incarnations(session, resolution.assessment.access.catalog)

    def skill(name: str, pin: PinnedSkill | None, in_full: bool) -> str | None:
        if pin is None:
            return None
        stored = session.get(SkillVersion, (name, pin.version)) if in_full else None
        if existing.get(name) != pin.incarnation:
            return f"Version {pin.version} of a skill that has been deleted"
        files = (f"File {path} ({digest[:8]})" for path, digest in sorted(stored.files.items())) if stored else ()
        return "\n".join([f"Version {pin.version}", pin.description, *([stored.body] if stored else ()), *files])

    for name in _differing(
        *({n: p.model_dump(exclude={"categories"}) for n, p in s.skills.items()} for s in (old, new))
    ):
        both = name in old.skills and name in new.skills
        before, after = (skill(name, side.skills.get(name), both) for side in (old, new))
        yield Change((_PINNED, "skills", name), before, after)
    was, will_be = (
        {n: p.model_dump(mode="json", exclude={"revision"}, exclude_none=True) for n, p in side.presets.items()}
        for side in (old, new)
    )
    for name in _differing(was, will_be):
        yield Change((_PINNED, "presets", name), was.get(name), will_be.get(name))
    for path in _differing(old.outside, new.outside):
        before = PinnedFiles(session, live)[path] if live and path in old.outside else None
        yield Change(
            (_PINNED, "files", path), before, resolution.assessment.files[path] if path in new.outside else None
        )


def _differing(old: Mapping[str, Json], new: Mapping[str, Json]) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
