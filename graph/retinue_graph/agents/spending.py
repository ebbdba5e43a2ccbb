"""What an agent has spent this month."""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal

import strawberry
from strawberry import Parent

from retinue.agents.heads import SavedAgent
from retinue.agents.spending import Standing, daily_spending, standings
from retinue.core.db import Session
from retinue.spec.units import BigInt
from retinue_graph.framework.common import computed, doc
from retinue_graph.framework.context import Info


def standings_of(session: Session, agents: Sequence[SavedAgent]) -> list[Standing | None]:
    found = standings(session, [agent.key for agent in agents])
    return [found.get(agent.key) for agent in agents]


@strawberry.type(description="What an agent spent on one day.")
class DaySpending:
    day: date = doc("In UTC.")
    tokens: BigInt = doc("Sent and received.")
    cost: Decimal = doc("US dollars.")


@strawberry.type(name="Spending", description="All that an agent's runs, and those below them, have used this month.")
class SpendingType:
    month: date = doc("Its first day, in UTC.")
    resets_at: datetime = doc("When the next month begins.")

    @computed("Sent and received.", BigInt)
    @staticmethod
    def tokens(standing: Parent[Standing]) -> int:
        return standing.spent.tokens

    @computed("US dollars, for the models that have a price.")
    @staticmethod
    def cost(standing: Parent[Standing]) -> Decimal:
        return standing.spent.cost

    @computed("The live version's `budget.monthly_tokens`, or the head's if none is live.", BigInt | None)
    @staticmethod
    def token_ceiling(standing: Parent[Standing]) -> int | None:
        return standing.budget.monthly_tokens

    @computed("The live version's `budget.monthly_cost`, or the head's if none is live.")
    @staticmethod
    def cost_ceiling(standing: Parent[Standing]) -> Decimal | None:
        return standing.budget.monthly_cost

    @computed("Whether a ceiling is reached, so that runs are refused.")
    @staticmethod
    def exhausted(standing: Parent[Standing]) -> bool:
        return bool(standing.reached)

    @computed("Each day so far, oldest first.")
    @staticmethod
    async def days(standing: Parent[Standing], info: Info) -> list[DaySpending]:
        spent = await info.context.load(daily_spending, standing)
        return [DaySpending(day=day, tokens=BigInt(amount.tokens), cost=amount.cost) for day, amount in spent.items()]
