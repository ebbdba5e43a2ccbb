"""Calls of which nobody knows whether they took effect. No run of their conversation repeats one unasked."""

import json
from collections.abc import Sequence

from sqlalchemy import CTE, ColumnElement, and_, func
from sqlalchemy.orm import aliased
from sqlmodel import col, select

from retinue.core.data.canonical import Document, same
from retinue.core.db import Session
from retinue.runtime import events
from retinue.runtime.effects import SHOWN_OF_ARGUMENTS, UNKNOWN, visible_arguments
from retinue.runtime.records import lineage
from retinue.runtime.tables import Event, Pause, PauseKind, Run, RunStatus

REPEATED = "The same call was made earlier in this conversation, and it is not known whether it took effect."
_LISTED = 20


def is_in_doubt(session: Session, run_id: str, name: str, arguments: Document) -> bool:
    """Look in every turn of the run's conversation and of those above it, and in all the runs below those turns."""
    conversations = {run.conversation_id for run in lineage(session, run_id)}
    runs = _with_those_below(col(Run.conversation_id).in_(conversations))
    calls = [(pause.details["tool"], pause.details["arguments"]) for pause in _unsettled(session, runs)]
    calls += [(call["name"], call["arguments"]) for call in _cut_short(session, runs)]
    return any(tool == name and same(given, arguments) for tool, given in calls)


def doubts_in(session: Session, run_ids: Sequence[str]) -> str:
    """Tell a model of the calls in doubt that these runs, and those below them, made. Empty if there are none."""
    if not run_ids:
        return ""
    runs = _with_those_below(col(Run.id).in_(run_ids))
    asked = (_call(session, pause.run_id, pause.key.rpartition(":unknown:")[0]) for pause in _unsettled(session, runs))
    lines = dict.fromkeys(
        f"{call['name']} with {json.dumps(visible_arguments(call), ensure_ascii=False)[:SHOWN_OF_ARGUMENTS]}"
        for call in [*asked, *_cut_short(session, runs)]
        if call and not call.get("by_verifier")
    )
    listed = "; ".join(list(lines)[:_LISTED])
    return f"These calls may have taken effect, and are not to be repeated: {listed}." if lines else ""


def doubts_for_call(session: Session, run_id: str, call_id: str) -> str:
    """Do as `doubts_in` does, for the children that one call of a run began."""
    begun = session.exec(select(Event).where(Event.run_id == run_id, Event.kind == events.Delegated.kind)).all()
    return doubts_in(session, [event.data["run_id"] for event in begun if event.data["call_id"] == call_id])


def _with_those_below(condition: ColumnElement[bool]) -> CTE:
    tree = select(Run.id, Run.status).where(condition).cte("tree", recursive=True)
    child = aliased(Run)
    return tree.union(select(child.id, child.status).where(col(child.parent_id) == tree.c.id))


def _unsettled(session: Session, runs: CTE) -> Sequence[Pause]:
    """Return the questions about an unknown outcome to which nobody said yes."""
    query = select(Pause).join(runs, runs.c.id == Pause.run_id).where(Pause.kind == PauseKind.OUTCOME_UNKNOWN)
    return session.exec(query.where(func.coalesce(Pause.outcome, "") != "approved").order_by(col(Pause.number))).all()


def _cut_short(session: Session, runs: CTE) -> list[Document]:
    """Return the calls that were under way when their run ended, so that nobody was asked."""
    ended_early = and_(runs.c.id == Event.run_id, runs.c.status.in_([RunStatus.FAILED, RunStatus.CANCELLED]))
    results = select(Event).join(runs, ended_early).where(Event.kind == events.ToolResult.kind)
    found = session.exec(results.where(col(Event.data)["text"].as_string().startswith(UNKNOWN))).all()
    return [call for result in found if (call := _call(session, result.run_id, result.data["call_id"]))]


def _call(session: Session, run_id: str, call_id: str) -> Document | None:
    query = select(Event).where(Event.run_id == run_id, Event.key == call_id, Event.kind == events.ToolCall.kind)
    event = session.exec(query).first()
    return event.data if event else None
