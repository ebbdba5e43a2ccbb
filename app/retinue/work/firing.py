"""Waking an agent for a heartbeat or for tasks. Its due time moves in the transaction that accepts its run."""

import logging
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial

from sqlalchemy import exists
from sqlmodel import col, select

from retinue.agents.heads import Lock, SavedAgent, find_agent
from retinue.agents.tables import AgentRow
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
from retinue.work.ceilings import CeilingWatch, follow_ceiling
from retinue.work.schedules import IS_QUEUED, SCHEDULER, lock_duty, running_config
from retinue.work.tables import Duty, Task

DEFAULT_PROMPT = "This is your scheduled wake-up. Follow your instructions."
RETRY = timedelta(seconds=10)  # For tasks whose run was refused. A refused heartbeat waits for the next tick.

log = logging.getLogger(__name__)


# While an agent's last run goes on nothing is taken, which is how wake-ups merge.
_IS_BUSY = exists().where(col(Run.id) == Duty.run_id, col(Run.finished_at).is_(None))
_DUE = select(Duty.agent_key).where((col(Duty.due_at) <= NOW) | (col(Duty.tasks_at) <= NOW), ~_IS_BUSY)

WAKE_UPS = JobKind("wake_up", _DUE)


def heartbeat_workers(database: Database, launcher: Launcher) -> Workers:
    """DBOS's own schedules are not used, because every server would poll them all, and no two ticks could merge."""
    ceilings = JobKind("ceiling", CeilingWatch().crossed)
    return {
        WAKE_UPS: lambda key: database.write(_locked, int(key), partial(_fire, launcher=launcher)),
        ceilings: lambda key: database.write(_locked, int(key), follow_ceiling),
    }


def _locked(session: Session, key: int, work: Callable[[Session, SavedAgent, Duty], None]) -> None:
    agent_id = session.exec(select(AgentRow.id).where(AgentRow.key == key)).one()
    agent = find_agent(session, SCHEDULER, agent_id, Lock.KEEP)
    if agent and agent.key == key:
        work(session, agent, lock_duty(session, agent))


def _fire(session: Session, agent: SavedAgent, duty: Duty, launcher: Launcher) -> None:
    follow_ceiling(session, agent, duty)
    now = clock.now()
    if not session.exec(_DUE.where(Duty.agent_key == agent.key)).first():
        return
    heartbeat = running_config(session, agent).heartbeat
    prompt = None
    if duty.due_at and duty.due_at <= now:
        # From now, and not from when it was due: however many ticks were missed, they make one run.
        duty.due_at = heartbeat.next_after(now, duty.due_at)
        prompt = heartbeat.prompt if heartbeat.prompt.strip() else DEFAULT_PROMPT
    queued = session.exec(select(Task).where(Task.agent_key == agent.key, IS_QUEUED).order_by(col(Task.number))).all()
    message, tasks = _message(prompt, queued)
    duty.tasks_at = now if len(queued) > len(tasks) else None
    if not message:
        return
    try:
        with session.begin_nested():
            run = _start(session, agent, message, prompt is not None, tasks, launcher)
    except Refused as refused:
        _note_refusal(session, agent, duty, refused.problems[0])
    except Exception:
        log.exception("Waking %s failed unexpectedly", agent.id)
        cause = "Waking it failed unexpectedly. The server's log has the cause."
        _note_refusal(session, agent, duty, Problem(Code.UNAVAILABLE, cause))
    else:
        for task in tasks:
            task.run_id = run.id
        # The least, so that fresh work isn't held back by what it merged with. Each chain still ends.
        duty.run_id = run.id
        duty.depth = 0 if prompt else min(task.depth for task in tasks)
        duty.problem = duty.refused_at = None
        return
    duty.tasks_at = now + RETRY if queued else None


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
    """With as many of the tasks as fit. The rest wait for the next run."""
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


def _note_refusal(session: Session, agent: SavedAgent, duty: Duty, problem: Problem) -> None:
    if duty.problem != problem.to_json():
        log.warning("%s could not be woken: %s", agent.id, problem)
        record_for_agent(
            session, SCHEDULER, agent.key, "agent.wake_refused", agent.id, code=problem.code, path=problem.path
        )
    duty.problem = problem.to_json()
    duty.refused_at = clock.now()
