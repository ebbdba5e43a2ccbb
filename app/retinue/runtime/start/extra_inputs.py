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
from retinue.runtime.options import CallOptions, Script
from retinue.runtime.snapshots import config_of, snapshot_of
from retinue.runtime.tables import Run, Step

KEY = "terms"  # Of the step that stores them.


@dataclass(frozen=True)
class ExtraInputs:
    script: Script | None = None
    routed: Document | None = None  # What the route that dispatched the run has bound.
    withheld: frozenset[str] = frozenset()  # The tools of the verifiers above it.

    def target_of(self, agent_id: str) -> RunTarget | None:
        """Return HEAD for a sub-agent whose head a test has asked for."""
        return RunTarget.HEAD if self.script and agent_id in self.script.heads else None


_EXTRA_INPUTS = TypeAdapter(ExtraInputs)


def extra_inputs_in(steps: dict[str, Json]) -> ExtraInputs:
    return _EXTRA_INPUTS.validate_python(steps[KEY]) if KEY in steps else ExtraInputs()


def inherited(session: Session, parent: Run | None, options: CallOptions) -> Snapshot | None:
    """Return the snapshot that binds a new run from above. A route's sub-agent is free of its router's rules."""
    above = snapshot_of(session, parent) if parent else None
    if above and options.routed is not None:
        return above.model_copy(update={"authorities": above.authorities[:-1]})
    return above


def store_extra_inputs(session: Session, run_id: str, options: CallOptions, parent: Run | None) -> None:
    """Store a new run's extra inputs as a step. A run with no test, route or state above it has none."""
    extra_inputs = ExtraInputs(options.script, options.routed)
    if parent:
        stored = session.exec(select(Step.data).where(Step.run_id == parent.id, Step.key == KEY)).first()
        if stored is None and extra_inputs == ExtraInputs() and not config_of(session, parent).state:
            return
        above = _EXTRA_INPUTS.validate_python(stored or {})
        withheld = above.withheld | verifiers_tools(config_of(session, parent))
        extra_inputs = ExtraInputs(above.script or options.script, options.routed, withheld)
    elif extra_inputs == ExtraInputs():
        return
    journal.store_step(session, journal.Claim(run_id), KEY, _EXTRA_INPUTS.dump_python(extra_inputs, mode="json"))
