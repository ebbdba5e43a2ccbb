"""What the Inbox says of each pause, beyond its own row."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlmodel import col, select

from retinue.agents.tables import AgentRow
from retinue.core.db import Session
from retinue.runtime.pauses.holding import holder_of
from retinue.runtime.tables import Pause, Run
from retinue.serving.takeover import can_be_taken_over


@dataclass(frozen=True)
class PauseFacts:
    agent_name: str | None  # An inline config has none.
    conversation_id: str | None
    can_be_taken_over: bool
    holder_id: str | None
    holder: str | None


def facts_of(session: Session, pauses: Sequence[Pause]) -> list[PauseFacts]:
    ids = {run_id for pause in pauses for run_id in (pause.run_id, pause.root_id)}
    runs = {run.id: run for run in session.exec(select(Run).where(col(Run.id).in_(ids)))}
    agents = select(AgentRow).where(col(AgentRow.key).in_({run.agent_key for run in runs.values()}))
    names = {agent.key: agent.document["name"] for agent in session.exec(agents)}
    facts = []
    for pause in pauses:
        root = runs.get(pause.root_id)
        if root is None:  # It is a member's view of the pause, or its run has just been deleted.
            facts.append(PauseFacts(None, None, False, None, None))
            continue
        holder = holder_of(session, pause)
        facts.append(
            PauseFacts(
                agent_name=names.get(runs[pause.run_id].agent_key or 0, pause.agent_id),
                conversation_id=root.conversation_id,
                can_be_taken_over=can_be_taken_over(pause, root) and not pause.closed_at,
                holder_id=holder.id if holder else None,
                holder=holder.name if holder else None,
            )
        )
    return facts
