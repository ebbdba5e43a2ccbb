"""The tools with which a model assigns tasks, and learns what came of them."""

import json

from sqlmodel import col, select

from retinue.agents.heads import Lock, get_agent
from retinue.agents.permissions import require_may
from retinue.core.actor import Entry, as_agent
from retinue.core.db import Session
from retinue.resolver.shapes import Shape
from retinue.resolver.tasks import ASSIGN_TASK, LIST_TASKS, task_tool_names
from retinue.runtime import journal
from retinue.runtime.attempt import Attempt
from retinue.runtime.children import acting_for
from retinue.runtime.own_tools import Outcome, OwnCall, OwnTool, strings
from retinue.runtime.tables import Run
from retinue.serving.heartbeats.tasks import assign_task, assigned_by
from retinue.spec.permissions import Flag

LISTED = 20
MAX_OUTPUT = 4_000


def task_tools(attempt: Attempt) -> list[OwnTool]:
    """A child has none, since a task would take it out from under its parent's ceiling. Nor has a public run."""
    run, snapshot, agent_key = attempt.run, attempt.snapshot, attempt.run.agent_key
    is_public = run.entry and Entry(run.entry).is_public
    if not agent_key or run.parent_id or is_public or snapshot.shape is not Shape.ORDINARY:
        return []
    names = task_tool_names(snapshot.agent_config, snapshot.model.info.tools)
    actor = as_agent(agent_key, str(snapshot.agent_id), f"run {run.id}", run.id)

    async def assign(call: OwnCall) -> Outcome:
        key = f"{call.key}:assigned"

        def commit(session: Session, claim: journal.Claim) -> str:
            """The task commits with its step, so a replay doesn't assign it again."""
            # Refuses unless whoever began the run may still run agents, and may run that one.
            get_agent(session, acting_for(session, run), call.arguments["agent"], Lock.KEEP)
            task = assign_task(session, actor, call.arguments["agent"], call.arguments["task"])
            text = f"Assigned as {task.id}. It is done in a run of its own, which you don't wait for."
            journal.store_step(session, claim, key, text)
            return text

        return Outcome(attempt.steps.get(key) or await attempt.write(commit))

    def read(session: Session, claim: journal.Claim) -> str:
        require_may(session, actor, Flag.ASSIGN_TASKS)
        reports = assigned_by(session, agent_key, LISTED)
        answered = [report.run_id for report in reports if report.output]
        journal.restrict(session, claim.run_id, *session.exec(select(Run.label).where(col(Run.id).in_(answered))))
        rows = [
            {"id": r.id, "agent": r.agent_id, "task": r.text[:300], "status": r.status}
            | ({"output": r.output[:MAX_OUTPUT]} if r.output else {})
            | ({"problem": r.problem.message} if r.problem else {})
            for r in reports
        ]
        return json.dumps(rows, ensure_ascii=False)

    async def listing(_: OwnCall) -> Outcome:
        return Outcome(await attempt.write(read))

    arguments = strings(agent="The id of the agent that is to do it.", task="What to do, complete in itself.")
    tools = [
        OwnTool(ASSIGN_TASK, "Give an agent a task, which wakes it. You don't wait for the result.", arguments, assign),
        OwnTool(LIST_TASKS, "The latest tasks that you assigned, with their status and output.", strings(), listing),
    ]
    return [tool for tool in tools if tool.name in names]
