"""What the Publish view shows."""

from dataclasses import dataclass

from retinue.agents.access.keys import list_all_keys
from retinue.agents.versions.versions import Version, list_versions
from retinue.auth.key_owners import Key
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.db.paging import Page, Window
from retinue.core.problems import Problem, Refused
from retinue.documents.yaml_writer import write_yaml
from retinue.publishing.fixes import Fix
from retinue.publishing.review import Review, review
from retinue.publishing.suites.passing import why_not_green
from retinue.publishing.suites.store import suite_of
from retinue.spec.patch import assemble
from retinue.web.editor.state import EditorState


@dataclass(frozen=True)
class PublishView:
    drafted: bool
    review: Review | None  # None while the draft can't be judged.
    obstacles: list[Problem]  # Why the draft can't be judged.
    cases: int
    not_green: str | None
    versions: Page[Version]
    keys: dict[str, Key]  # API keys and embed keys, by id.

    @property
    def will_test(self) -> bool:
        return bool(self.cases and (self.not_green or self.review is None))

    @property
    def button(self) -> str:
        steps = []
        if self.drafted:
            steps.append("save")
        if self.will_test:
            steps.append("test")
        return f"{', '.join(steps)} and publish".capitalize() if steps else "Publish"

    @staticmethod
    def as_yaml(fix: Fix) -> str:
        return write_yaml(assemble(fix.patch.edits)).rstrip()


def publish_view(session: Session, actor: Actor, state: EditorState, window: Window) -> PublishView:
    agent = state.agent
    drafted = bool(state.changes)
    cases = len(suite_of(session, agent.key).suite.cases)
    versions = list_versions(session, agent, window)
    keys = {key.id: key for key in list_all_keys(session, actor, agent.id)}
    try:
        found = review(session, actor, agent.id, drafted)
    except Refused as refused:
        return PublishView(drafted, None, refused.problems, cases, None, versions, keys)
    return PublishView(drafted, found, [], cases, why_not_green(session, found.subject), versions, keys)
