"""What a call, or a run above it, may ask of an adapter."""

from collections.abc import Iterator

from sqlmodel import col, select

from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused
from retinue.resolver.adapter import cannot, unenforceable
from retinue.resolver.shapes import Shape
from retinue.resolver.snapshot import Snapshot
from retinue.runtime.records import lineage
from retinue.runtime.snapshots import config_of, snapshot_of
from retinue.runtime.spending.ledger import Payers, with_ceilings
from retinue.runtime.tables import Run, RunStatus


def require_enforceable(
    session: Session, snapshot: Snapshot, payers: Payers, schema: Document | None, parent: Run | None
) -> None:
    """Refuse a run that asks of an adapter what Retinue can't enforce.

    Readiness has judged the agent. A route may have added to its config since.
    """
    config = snapshot.agent_config
    if not config.adapter.is_outside:
        return
    found: list[tuple[str | None, str]] = [*unenforceable(config, parent is not None)]
    if schema:
        found.append(("response_schema", "make the adapter give a result that fits a schema"))
    if snapshot.shape is not Shape.ORDINARY:
        found.append(("adapter.type", "keep the adapter from using tools"))
    above = snapshot.authorities[:-1]
    keys = {authority.agent_key for authority in above}
    callers = [run for run in lineage(session, parent.id) if run.agent_key in keys] if parent else []
    denies = any(config_of(session, run).tools.disabled for run in callers)
    if denies or any(authority.rules for authority in above):
        found.append((None, "enforce the tool rules of the run that delegates to it"))
    if found:
        raise Refused(*(Problem(Code.NOT_READY, cannot(config, what), path) for path, what in found))
    if unmetered := list(_unmetered(session, snapshot, payers)):
        raise Refused(*unmetered)


def _unmetered(session: Session, snapshot: Snapshot, payers: Payers) -> Iterator[Problem]:
    """Yield each monthly ceiling that can't be kept, because the adapter did not report what it counts."""
    limited = with_ceilings(session, payers)
    if not limited or (agent_key := snapshot.authorities[-1].agent_key) is None:
        return
    done = select(Run).where(Run.agent_key == agent_key, Run.status == RunStatus.SUCCEEDED)
    last = session.exec(done.order_by(col(Run.number).desc()).limit(1)).first()
    if last is None:
        return
    earlier = snapshot_of(session, last)
    if earlier.head_revision != snapshot.head_revision or earlier.agent_config.adapter != snapshot.agent_config.adapter:
        return
    reported = {"cost": last.micro_dollars is not None, "tokens": bool(last.input_tokens + last.output_tokens)}
    for standing in limited:
        for unit in (unit for unit, was in reported.items() if not was and getattr(standing.budget, f"monthly_{unit}")):
            message = (
                f"The adapter reported no {unit} for its last run, so the monthly ceiling of {standing.whose} "
                "can't be kept. Clear that, or mend the adapter and save a change to the agent."
            )
            yield Problem(Code.NOT_READY, message, f"budget.monthly_{unit}")
