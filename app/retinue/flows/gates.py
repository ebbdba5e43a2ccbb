"""The state of a flow's gates, in the form that events and pages show."""

from collections.abc import Iterator
from datetime import datetime

from retinue.runtime.events import GateCheck, GateState
from retinue.spec.config import AgentConfig
from retinue.spec.flows.gates import Explanation, gates
from retinue.spec.flows.state import State


def gate_states(config: AgentConfig, state: State, now: datetime) -> list[GateState]:
    return [
        GateState(route=gate.route, open=gate.is_open, unmet=gate.unmet, checks=list(_checks(gate.explanation, 0)))
        for gate in gates(config, state, now)
    ]


def _checks(node: Explanation, depth: int) -> Iterator[GateCheck]:
    yield GateCheck(depth=depth, holds=node.holds, text=node.text, reason=node.reason)
    for part in node.parts:
        yield from _checks(part, depth + 1)
