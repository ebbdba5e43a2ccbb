"""What a run is handed besides its config and its message, by a test, a route or the runs above it."""

from dataclasses import dataclass

from pydantic import TypeAdapter
from sqlmodel import select

from retinue.agents.versions.versions import RunTarget
from retinue.core.data.canonical import Document, Json
from retinue.core.db import Session
from retinue.resolver.flow import verifiers_tools
from retinue.resolver.snapshot import Snapshot
from retinue.runtime import journal
from retinue.runtime.options import CallOptions
from retinue.runtime.scripted_results import Script
from retinue.runtime.snapshots import config_of, snapshot_of
from retinue.runtime.tables import Run, Step

KEY = "terms"


@dataclass(frozen=True)
class Terms:
    script: Script | None = None
    routed: Document | None = None  # What the route that dispatched the run has bound.
    withheld: frozenset[str] = frozenset()  # The tools of the verifiers above it.

    def target_of(self, agent_id: str) -> RunTarget | None:
        """Return HEAD for a sub-agent whose head a test has asked for."""
        return RunTarget.HEAD if self.script and agent_id in self.script.heads else None


_TERMS = TypeAdapter(Terms)


def terms_in(steps: dict[str, Json]) -> Terms:
    return _TERMS.validate_python(steps[KEY]) if KEY in steps else Terms()


def inherited(session: Session, parent: Run | None, options: CallOptions) -> Snapshot | None:
    """What binds a new run from above. A route's sub-agent is not under the grants and rules of its router."""
    above = snapshot_of(session, parent) if parent else None
    if above and options.routed is not None:
        return above.model_copy(update={"authorities": above.authorities[:-1]})
    return above


def keep_terms(session: Session, run_id: str, options: CallOptions, parent: Run | None) -> None:
    """Stores nothing for a run that has no test, route or state above it."""
    terms = Terms(options.script, options.routed)
    if parent:
        stored = session.exec(select(Step.data).where(Step.run_id == parent.id, Step.key == KEY)).first()
        if stored is None and terms == Terms() and not config_of(session, parent).state:
            return
        above = _TERMS.validate_python(stored or {})
        withheld = above.withheld | verifiers_tools(config_of(session, parent))
        terms = Terms(above.script or options.script, options.routed, withheld)
    elif terms == Terms():
        return
    journal.store_step(session, journal.Claim(run_id), KEY, _TERMS.dump_python(terms, mode="json"))
