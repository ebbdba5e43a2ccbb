"""The monthly ceilings, kept across processes."""

import math

from retinue.agents.heads import SavedAgent
from retinue.agents.spending import Amount, Standing, add_spending, standings
from retinue.core import clock
from retinue.core.db import Session
from retinue.core.problems import Problem, TryLater


class CeilingReached(TryLater):
    """Its problem's path is `budget.monthly_cost` or `budget.monthly_tokens`."""

    def __init__(self, standing: Standing) -> None:
        super().__init__(standing.reached[0], math.ceil((standing.resets_at - clock.now()).total_seconds()))


def exhausted(session: Session, agent: SavedAgent) -> Problem | None:
    """The monthly ceiling that the agent is at now, if any."""
    return next(
        (problem for standing in standings(session, [agent.key]).values() for problem in standing.reached), None
    )


def require_room(session: Session, agent_keys: list[int]) -> None:
    for standing in standings(session, agent_keys).values():
        if standing.reached:
            raise CeilingReached(standing)


def charge(session: Session, agent_key: int, tokens: int, micro_dollars: int | None) -> None:
    """For usage that is reported afterwards, and so can't be refused."""
    add_spending(session, agent_key, Amount(max(tokens, 0), max(micro_dollars or 0, 0)))
