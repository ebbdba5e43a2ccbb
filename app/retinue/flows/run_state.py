"""One run's view of its conversation's state: as it was when the run began, and what the run has written since."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Self

from retinue.catalog.entries import ToolResult
from retinue.conversations.tables import Conversation
from retinue.core import clock
from retinue.core.data.canonical import Document, Json
from retinue.core.db import Session
from retinue.flows.store import WRITES, dumped, locked_state
from retinue.runtime import journal
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.attempt.call_rules import Sources
from retinue.runtime.events import StateWritten
from retinue.runtime.start.extra_inputs import extra_inputs_in
from retinue.runtime.tools.calls import call_by_code
from retinue.spec.config import AgentConfig
from retinue.spec.flows.state import State

_SUFFIX = ":state"
_FIRST = f"turn{_SUFFIX}"


class FlowState:
    """A `key` names a step of the run. Within a tool's call it begins with that call's key."""

    def __init__(self, attempt: Attempt) -> None:
        self.attempt = attempt
        self.config = attempt.snapshot.agent_config
        self._seen: set[str] = set()
        self._see(_FIRST)

    @classmethod
    async def open(cls, attempt: Attempt) -> Self:
        if attempt.snapshot.agent_config.state and _FIRST not in attempt.steps:
            attempt.steps[_FIRST] = await attempt.write(_begin, attempt.run.conversation_id)
        return cls(attempt)

    @property
    def state(self) -> State:
        return self.attempt.sources[-1].state

    async def write(self, key: str, values: Mapping[str, Json], writer: str) -> None:
        """All of the values or, with a refusal, none. Once, however often it is replayed."""
        attempt = self.attempt
        key = key + _SUFFIX
        if key not in attempt.steps:
            now = clock.now()
            state = self.state.written(values, writer, now)
            step = {"number": len(attempt.steps), "writes": dumped({name: state.writes[name] for name in values})}
            event = StateWritten(values={name: state.writes[name].value for name in values}, writer=writer, at=now)
            await attempt.write(_write, attempt.run.conversation_id, key, step, event)
            attempt.steps[key] = step
        self._see(key)

    async def now(self, key: str) -> datetime:
        """The time, which a replay finds the same."""
        attempt = self.attempt
        key = f"{key}:time"
        if key not in attempt.steps:
            now = clock.now().isoformat()
            await attempt.write(journal.store_step, key, now)
            attempt.steps[key] = now
        return datetime.fromisoformat(attempt.steps[key])

    async def call(self, key: str, tool: str, arguments: Document, hidden: Collection[str] = ()) -> ToolResult:
        """A Program or an MCP tool, for a verifier. See `call_by_code`. Use a key below that of the call."""
        return await call_by_code(self.attempt, key, tool, arguments, hidden)

    def catch_up(self, call_key: str) -> None:
        """A replay skips a call that has its result, and takes the call's writes from the journal."""
        self._see(*(key for key in self.attempt.steps if key.startswith(f"{call_key}:") and key.endswith(_SUFFIX)))

    def _see(self, *keys: str) -> None:
        self._seen.update(keys)
        self.attempt.sources[-1] = sources_in(self.config, self.attempt.steps, self._seen)


def sources_in(config: AgentConfig, steps: dict[str, Json], only: Collection[str] | None = None) -> Sources:
    """What a run's binds draw on, from its journal."""
    found = (steps[key] for key in (steps if only is None else only) if key.endswith(_SUFFIX) and key in steps)
    writes = {name: w for step in sorted(found, key=lambda s: s["number"]) for name, w in step["writes"].items()}
    return Sources(State.of(config.state, WRITES.validate_python(writes)), extra_inputs_in(steps).routed or {})


def _begin(session: Session, claim: journal.Claim, conversation_id: str) -> Document:
    journal.hold(session, claim)
    row = locked_state(session, session.get_one(Conversation, conversation_id))
    groups: dict[tuple[datetime, str], Document] = {}
    for name, write in WRITES.validate_python({name: row.writes[name] for name in row.unannounced}).items():
        groups.setdefault((write.at, write.writer), {})[name] = write.value
    for (at, writer), values in sorted(groups.items()):
        journal.append(session, claim, StateWritten(values=values, writer=writer, at=at))
    row.unannounced = []
    step = {"number": -1, "writes": row.writes}
    journal.store_step(session, claim, _FIRST, step)
    return step


def _write(
    session: Session, claim: journal.Claim, conversation_id: str, key: str, step: Document, event: StateWritten
) -> None:
    journal.store_step(session, claim, key, step, event)
    row = locked_state(session, session.get_one(Conversation, conversation_id))
    row.writes = row.writes | step["writes"]
    row.unannounced = [name for name in row.unannounced if name not in step["writes"]]
