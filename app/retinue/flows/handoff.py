"""The `human` target: the turn waits in the Inbox."""

from retinue.agents.tables import AgentRow
from retinue.core.data.paths import format_path
from retinue.core.db import Session
from retinue.core.problems import Code
from retinue.flows.run_state import FlowState
from retinue.notices.queue import queue_notices, unconfigured
from retinue.resolver.readiness import Readiness
from retinue.runtime import journal
from retinue.runtime.pauses.pauses import Handoff, open_pause
from retinue.runtime.tables import Run
from retinue.spec.config import AgentConfig
from retinue.spec.flows.routes import HumanTarget
from retinue.spec.units import length_of


async def hand_off(turn: FlowState, key: str, route_name: str, question: str) -> str | None:
    """Pause the run until staff answer, and return their answer, or None if nobody answered in time."""
    attempt = turn.attempt
    target = turn.config.routes[route_name].human
    key = f"{key}:handoff"
    assert target
    if key not in attempt.steps:
        await attempt.write(_open, key, attempt.run, target, question)
        await attempt.suspend()
    answer: str | None = attempt.steps[key].get("text")
    return answer


def check_notices(session: Session, config: AgentConfig, readiness: Readiness) -> None:
    for name, route in sorted(config.routes.items()):
        for channel in unconfigured(session, route.human.notify, route.human.inbox) if route.human else ():
            message = f"{channel.capitalize()} notices are not set up, so none is sent for this handoff."
            readiness.warn(Code.NOT_READY, message, format_path(("routes", name, "human", "notify")))


def _open(session: Session, claim: journal.Claim, key: str, run: Run, target: HumanTarget, question: str) -> None:
    pause = open_pause(
        session, claim, key, Handoff(question, length_of(target.timeout), target.inbox, target.transcript)
    )
    if pause.in_inbox and target.notify:
        name = session.get_one(AgentRow, run.agent_key).document["name"] if run.agent_key else "An agent"
        queue_notices(session, pause.id, target.notify, name, target.inbox)
