"""An agent's unattended work at a glance."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from sqlmodel import col, select

from retinue.agents.heads import SavedAgent
from retinue.agents.versions.versions import live_versions
from retinue.core.db import Session
from retinue.core.problems import Problem
from retinue.runtime.tables import Run
from retinue.spec.heartbeat import Heartbeat
from retinue.work.schedules import duties_of
from retinue.work.tables import DutyState, PauseCause


@dataclass(frozen=True)
class Overview:
    state: DutyState
    pause_cause: PauseCause | None
    changed_by: str | None
    changed_at: datetime | None
    heartbeat: Heartbeat  # The one in force.
    next_heartbeat_at: datetime | None
    last_run: Run | None
    problem: Problem | None
    refused_at: datetime | None

    @property
    def schedule(self) -> str | None:
        return self.heartbeat.explain() if self.heartbeat.enabled else None


def overviews(session: Session, agents: Sequence[SavedAgent]) -> list[Overview]:
    """Three queries at most, however many agents there are."""
    duties = duties_of(session, [agent.key for agent in agents])
    run_ids = [duty.run_id for duty in duties if duty.run_id]
    runs = {run.id: run for run in session.exec(select(Run).where(col(Run.id).in_(run_ids)))} if run_ids else {}
    return [
        Overview(
            DutyState(duty.state),
            PauseCause(duty.pause_cause) if duty.pause_cause else None,
            duty.changed_by,
            duty.changed_at,
            (live or agent).stored.config.heartbeat,
            duty.due_at,
            runs.get(duty.run_id or ""),
            Problem.from_json(duty.problem) if duty.problem else None,
            duty.refused_at,
        )
        for agent, duty, live in zip(agents, duties, live_versions(session, agents), strict=True)
    ]
