"""The `human` target: the turn waits in the Inbox."""

from retinue.core.db import Session
from retinue.flows.turn import Turn
from retinue.runtime import journal
from retinue.runtime.pauses import Handoff, open_pause
from retinue.spec.flows.routes import HumanTarget
from retinue.spec.units import length_of


async def hand_off(turn: Turn, key: str, route_name: str, question: str) -> str | None:
    """What staff answered, or None if nobody did in time."""
    attempt, target, key = turn.attempt, turn.config.routes[route_name].human, f"{key}:handoff"
    assert target
    if key not in attempt.steps:
        await attempt.write(_open, key, target, question)
        await attempt.suspend()
    answer: str | None = attempt.steps[key].get("text")
    return answer


def _open(session: Session, claim: journal.Claim, key: str, target: HumanTarget, question: str) -> None:
    open_pause(session, claim, key, Handoff(question, length_of(target.timeout), target.inbox, target.transcript))
