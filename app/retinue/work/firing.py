"""Waking an agent for a heartbeat or for tasks. Its due time moves in the transaction that accepts its run."""

import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from sqlalchemy import exists
from sqlmodel import col, select

from retinue.agents.heads import Lock, SavedAgent, find_agent
from retinue.agents.schedules import SCHEDULER, follow_ceiling, lock_schedule, running_config
from retinue.agents.tables import AgentRow, Schedule, ScheduleState
from retinue.audit.log import record_for_agent
from retinue.conversations.content import Content
from retinue.core import clock
from retinue.core.actor import Entry, entering
from retinue.core.db import Database, Session
from retinue.core.problems import Code, Problem, Refused
from retinue.jobs.kinds import NOW, JobKind, Workers
from retinue.resolver.resolution import Selection
from retinue.runtime.options import CallOptions
from retinue.runtime.start.accept import Launcher, RunRequest, accept_run
from retinue.runtime.tables import Run
from retinue.spec.config import MAX_PROMPT
from retinue.work.ceilings import CeilingWatch
from retinue.work.tables import Task
from retinue.work.tasks import IS_QUEUED

DEFAULT_PROMPT = "This is your scheduled wake-up. Follow your instructions."
RETRY = timedelta(seconds=10)  # For tasks whose run was refused. A refused heartbeat waits for the next tick.

log = logging.getLogger(__name__)


# While an agent's last run goes on nothing is taken, which is how wake-ups merge.
_IS_BUSY = exists().where(col(Run.id) == Schedule.run_id, col(Run.finished_at).is_(None))
_DUE = select(Schedule.agent_key).where(
    (col(Schedule.due_at) <= NOW) | (col(Schedule.tasks_at) <= NOW),
    col(Schedule.state) == ScheduleState.ACTIVE,
    ~_IS_BUSY,
)

WAKE_UPS = JobKind("wake_up", _DUE)


def heartbeat_workers(database: Database, launcher: Launcher) -> Workers:
    """DBOS's own schedules are not used, because every server would poll them all, and no two ticks could merge."""
    ceilings = JobKind("ceiling", CeilingWatch().crossed)
    return {
        WAKE_UPS: lambda key: database.write(_locked, int(key), partial(_fire, launcher=launcher)),
        ceilings: lambda key: database.write(_locked, int(key), follow_ceiling),
    }


def _locked(session: Session, key: int, work: Callable[[Session, SavedAgent, Schedule], None]) -> None:
    agent_id = session.exec(select(AgentRow.id).where(AgentRow.key == key)).one()
    agent = find_agent(session, SCHEDULER, agent_id, Lock.KEEP)
    if agent and agent.key == key:
        work(session, agent, lock_schedule(session, agent))


def _fire(session: Session, agent: SavedAgent, schedule: Schedule, launcher: Launcher) -> None:
    follow_ceiling(session, agent, schedule)
    now = clock.now()
    if not session.exec(_DUE.where(Schedule.agent_key == agent.key)).first():
        return
    heartbeat = running_config(session, agent).heartbeat
    prompt = None
    if schedule.due_at and schedule.due_at <= now:
        # From now, and not from when it was due: however many ticks were missed, they make one run.
        schedule.due_at = heartbeat.next_after(now, schedule.due_at)
        prompt = heartbeat.prompt if heartbeat.prompt.strip() else DEFAULT_PROMPT
    queued = session.exec(select(Task).where(Task.agent_key == agent.key, IS_QUEUED).order_by(col(Task.number))).all()
    message, tasks = _message(prompt, queued)
    schedule.tasks_at = now if len(queued) > len(tasks) else None
    if not message:
        return
    try:
        with session.begin_nested():
            run = _start(session, agent, message, prompt is not None, tasks, launcher)
    except Refused as refused:
        _note_refusal(session, agent, schedule, refused.problems[0])
    except Exception:
        log.exception("Waking %s failed unexpectedly", agent.id)
        cause = "Waking it failed unexpectedly. The server's log has the cause."
        _note_refusal(session, agent, schedule, Problem(Code.UNAVAILABLE, cause))
    else:
        for task in tasks:
            task.run_id = run.id
        # The least, so that fresh work isn't held back by what it merged with. Each chain still ends.
        schedule.run_id = run.id
        schedule.depth = 0 if prompt else min(task.depth for task in tasks)
        schedule.problem = None
        schedule.refused_at = None
        return
    schedule.tasks_at = now + RETRY if queued else None


def _start(
    session: Session, agent: SavedAgent, message: str, is_tick: bool, tasks: list[Task], launcher: Launcher
) -> Run:
    entry = Entry.HEARTBEAT if is_tick else Entry.TASK
    assigners = list(dict.fromkeys(task.assigned_by for task in tasks))
    name = "Heartbeat" if is_tick else f"Task from {assigners[0]}" + (" and others" if assigners[1:] else "")
    options = CallOptions(second_hand=any(task.assigner_key for task in tasks))
    request = RunRequest(Content.of(message), Selection(agent.id), options=options)
    run, _ = accept_run(session, entering(entry, f"{entry}_{agent.key}", name), request, launcher.lease)
    launcher.launch(session, run.id, run.launch_number)
    return run


def _message(prompt: str | None, queued: Sequence[Task]) -> tuple[str, list[Task]]:
    """Return the run's message, and the tasks that fit into it. The rest wait for the next run."""
    message = prompt or ""
    taken = []
    for task in queued:
        assigner = f"the agent {task.assigned_by.partition(' ')[0]}" if task.assigner_key else task.assigned_by
        longer = "\n\n".join(filter(None, [message, f"Task from {assigner}:\n{task.text}"]))
        if len(longer) > MAX_PROMPT:
            break
        message = longer
        taken.append(task)
    return message, taken


def _note_refusal(session: Session, agent: SavedAgent, schedule: Schedule, problem: Problem) -> None:
    if schedule.problem != problem.to_json():
        log.warning("%s could not be woken: %s", agent.id, problem)
        record_for_agent(
            session, SCHEDULER, agent.key, "agent.wake_refused", agent.id, code=problem.code, path=problem.path
        )
    schedule.problem = problem.to_json()
    schedule.refused_at = clock.now()
