"""How much work waits, and how many processes there are to do it. Reading this changes nothing."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import func
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.db import Session
from retinue.jobs.presence import SILENCE
from retinue.jobs.tables import Process
from retinue.runtime.tables import Run, RunStatus


@dataclass(frozen=True)
class Backlog:
    runs: dict[str, int]  # The unfinished ones, by status.
    longest_wait: float  # In seconds, of those that have not begun.
    processes: int


def read_backlog(session: Session) -> Backlog:
    now = clock.now()
    unfinished = col(Run.finished_at).is_(None)
    runs: dict[str, int] = dict.fromkeys((RunStatus.QUEUED, RunStatus.RUNNING, RunStatus.PAUSED), 0)
    runs.update(Counter(session.exec(select(Run.status).where(unfinished))))
    waiting = select(Run.created_at).where(unfinished, col(Run.started_at).is_(None))
    oldest = session.exec(waiting.order_by(col(Run.number)).limit(1)).first()
    processes = session.exec(select(func.count()).where(col(Process.heartbeat_at) > now - SILENCE)).one()
    return Backlog(runs, max(0, (now - oldest).total_seconds()) if oldest else 0, processes)
