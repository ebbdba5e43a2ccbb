"""Where a conversation stands in its flow, for staff. It shows values, so no model gets it."""

from datetime import datetime
from typing import Any

from pydantic import Field, JsonValue
from sqlmodel import col, select

from retinue.core import clock
from retinue.core.actor import Actor
from retinue.core.data.validation import Value
from retinue.core.db import Session
from retinue.flows.gates import gate_states
from retinue.flows.store import read_state
from retinue.runtime.events import Delegated, GateState, RouteTaken, TargetReturned, TargetStatus
from retinue.runtime.records import get_conversation
from retinue.runtime.snapshots import config_of
from retinue.runtime.tables import Event, Run, RunStatus
from retinue.spec.flows.state import SlotWrite

SHOWN_ROUTES = 10


class SlotStatus(Value):
    """A slot of a conversation. All but its name and `trusted` are null while it is unset."""

    name: str = Field(description="The slot.")
    value: JsonValue = Field(default=None, description="What it holds.")
    writer: str | None = Field(default=None, description="`llm`, `host` or `verifier:<id>`.")
    trusted: bool = Field(default=False, description="Whether it is set, and not by the model.")
    at: datetime | None = Field(default=None, description="When it was written.")
    age_seconds: int | None = Field(default=None, description="How long ago that is.")


class RoutedRun(Value):
    """A sub-agent's run."""

    id: str = Field(description="Its id.")
    agent_id: str | None = Field(description="Its agent.")
    status: RunStatus = Field(description="Where it stands.")


class Dispatch(Value):
    """A route that was taken."""

    run_id: str = Field(description="The run that took it.")
    route: str = Field(description="The route.")
    target: str = Field(description="`agent`, `human`, `a2a` or `loop`.")
    task: str = Field(description="What the target was asked.")
    inputs: dict[str, Any] = Field(description="The route's bound values.")
    status: TargetStatus | None = Field(description="How the target ended. Null if it has not returned.")
    reason: str = Field(description="Why it did not succeed.")
    children: list[RoutedRun] = Field(description="The runs that it began, in order.")


class FlowStatus(Value):
    """A conversation's flow as it stands now, by the config of its latest run."""

    slots: list[SlotStatus] = Field(description="By name.")
    gates: list[GateState] = Field(description="In the router's order.")
    dispatches: list[Dispatch] = Field(description=f"The last {SHOWN_ROUTES}, newest first.")


def flow_status(session: Session, actor: Actor, conversation_id: str) -> FlowStatus | None:
    """Return the conversation's flow, or None before its first run and where there are neither slots nor routes."""
    conversation = get_conversation(session, actor, conversation_id)
    run = session.get(Run, conversation.last_run)
    config = config_of(session, run) if run else None
    if not (run and config and (config.state or config.routes)):
        return None
    now = clock.now()
    state = read_state(session, conversation, config)
    return FlowStatus(
        slots=[_slot(name, state.writes.get(name), now) for name in sorted(config.state)],
        gates=gate_states(config, state, now),
        dispatches=_dispatches(session, conversation_id),
    )


def _slot(name: str, write: SlotWrite | None, now: datetime) -> SlotStatus:
    if write is None:
        return SlotStatus(name=name)
    age = max(0, int((now - write.at).total_seconds()))
    return SlotStatus(name=name, **dict(write), trusted=write.is_trusted, age_seconds=age)


def _dispatches(session: Session, conversation_id: str) -> list[Dispatch]:
    events = select(Event).join(Run, col(Run.id) == Event.run_id).where(Run.conversation_id == conversation_id)
    newest = events.where(Event.kind == RouteTaken.kind).order_by(col(Run.number).desc(), col(Event.sequence).desc())
    taken = session.exec(newest.limit(SHOWN_ROUTES)).all()
    ids = {event.run_id for event in taken}
    kinds = col(Event.kind).in_((Delegated.kind, TargetReturned.kind))
    after = session.exec(events.where(col(Event.run_id).in_(ids), kinds).order_by(col(Event.sequence))).all()
    statuses = dict(session.exec(select(Run.id, Run.status).where(col(Run.parent_id).in_(ids))).all())

    def dispatch(event: Event) -> Dispatch:
        of_call = [e for e in after if (e.run_id, e.data["call_id"]) == (event.run_id, event.data["call_id"])]
        returned = next((e.data for e in of_call if e.kind == TargetReturned.kind), {})
        begun = (e.data for e in of_call if e.kind == Delegated.kind)
        return Dispatch(
            run_id=event.run_id,
            **{name: event.data[name] for name in ("route", "target", "task", "inputs")},
            status=returned.get("status"),
            reason=returned.get("reason", ""),
            children=[
                RoutedRun(id=run["run_id"], agent_id=run["agent_id"], status=RunStatus(statuses[run["run_id"]]))
                for run in begun
            ],
        )

    return list(map(dispatch, taken))
