"""What a call, or a run above it, may ask of a harness."""

from retinue.agents.spending import standings
from retinue.core.canonical import Document
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused
from retinue.resolver.adapter import cannot, unenforceable
from retinue.resolver.shapes import Shape
from retinue.resolver.snapshot import Snapshot
from retinue.runtime.records import lineage
from retinue.runtime.tables import Run


def require_enforceable(session: Session, snapshot: Snapshot, schema: Document | None, parent: Run | None) -> None:
    """Readiness has judged the agent. A route may have added to its config since."""
    config = snapshot.agent_config
    if not config.adapter.is_outside:
        return
    found: list[tuple[str | None, str]] = [*unenforceable(config, parent is not None)]
    if schema:
        found.append(("response_schema", "make the harness give a result that fits a schema"))
    if snapshot.shape is not Shape.ORDINARY:
        found.append(("adapter.type", "keep the harness from using tools"))
    above = snapshot.authorities[:-1]
    keys = {authority.agent_key for authority in above}
    callers = [run for run in lineage(session, parent.id) if run.agent_key in keys] if parent else []
    denies = any(run.snapshot["config"].get("tools", {}).get("disabled") for run in callers)
    if denies or any(authority.rules for authority in above):
        found.append((None, "enforce the tool rules of the run that delegates to it"))
    for standing in standings(session, list(filter(None, keys))).values():
        if any(standing.gauges()):
            found.append((None, f'hold the harness to the monthly ceiling of "{standing.agent_id}"'))
    if found:
        raise Refused(*(Problem(Code.NOT_READY, cannot(config, what), path) for path, what in found))
