"""What was pending when a backup was taken may have happened since, and nothing says which. So none of it is done."""

from collections import Counter
from contextlib import suppress

from sqlalchemy import update
from sqlmodel import col, select

from retinue.agents.heads import find_agent
from retinue.agents.schedules import SCHEDULER, running_config
from retinue.agents.tables import AgentRow, Schedule
from retinue.core import clock
from retinue.core.db import Session
from retinue.core.problems import Code, Problem
from retinue.notices.tables import Notice, NoticeState
from retinue.publishing.suites.progress import interrupt_suite_runs
from retinue.runtime import journal
from retinue.runtime.tables import Run, RunStatus
from retinue.serving.channels.tables import ChannelReplyState, Inbound, Reply
from retinue.work.tables import Task
from retinue.work.tasks import IS_QUEUED

CAUSE = "Given up at a restore, since it may have been done after the backup was taken."


def give_up_pending(session: Session) -> dict[str, int]:
    """End all the pending work that could have an effect twice. Return how much there was of each kind."""
    now = clock.now()
    changes = {
        "task": update(Task).where(IS_QUEUED).values(cancelled_at=now),
        "notice": update(Notice)
        .where(col(Notice.state) == NoticeState.PENDING)
        .values(state=NoticeState.SKIPPED, due_at=None, cause=CAUSE),
        "incoming message": update(Inbound).where(col(Inbound.outcome).is_(None)).values(outcome=CAUSE, sealed=None),
        "outgoing message": update(Reply)
        .where(col(Reply.state) == ChannelReplyState.PENDING)
        .values(state=ChannelReplyState.FAILED, due_at=None, cause=CAUSE),
    }
    counts = Counter(run=_end_runs(session), heartbeat=_skip_heartbeats(session))
    counts["test run"] = interrupt_suite_runs(session)
    counts.update({kind: session.run(change).rowcount for kind, change in changes.items()})
    return dict(+counts)


def _end_runs(session: Session) -> int:
    """Paused ones too: to approve one again would make its call again."""
    unfinished = select(Run.id).where(col(Run.finished_at).is_(None)).order_by(col(Run.number))
    run_ids = session.exec(unfinished).all()
    for run_id in run_ids:
        with suppress(journal.Superseded):  # A child has ended with its parent.
            journal.finish(session, journal.Claim(run_id), RunStatus.FAILED, Problem(Code.UNAVAILABLE, CAUSE))
    return len(run_ids)


def _skip_heartbeats(session: Session) -> int:
    now = clock.now()
    overdue = session.exec(select(Schedule, AgentRow.id).join(AgentRow).where(col(Schedule.due_at) <= now)).all()
    for schedule, agent_id in overdue:
        if agent := find_agent(session, SCHEDULER, agent_id):
            schedule.due_at = running_config(session, agent).heartbeat.next_after(now, schedule.due_at)
    return len(overdue)
