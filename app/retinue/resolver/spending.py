"""What the monthly ceilings mean for readiness."""

from retinue.agents.spending import Standing
from retinue.catalog.current import Catalog
from retinue.core.problems import Code
from retinue.resolver.flow import model_named, references_in_use
from retinue.resolver.models import ResolvedModel
from retinue.resolver.readiness import Readiness
from retinue.spec.config import AgentConfig
from retinue.spec.flows.references import ReferenceKind

_PATH = "budget.monthly_cost"


def unpriced(model: ResolvedModel | None, whose: str) -> str | None:
    if model is None or (model.info.input_price is not None and model.info.output_price is not None):
        return None
    return f"{model} has no price, so the monthly cost ceiling of {whose} can't be kept. Give it one under Models."


def check_prices(config: AgentConfig, catalog: Catalog, model: ResolvedModel | None, readiness: Readiness) -> None:
    """Under a monthly cost ceiling, block the agent if its own model, its guard's or its classifier's has no price."""
    if config.budget.monthly_cost:
        named = (found.name for found in references_in_use(config) if found.kind is ReferenceKind.MODEL)
        models = [model, *(model_named(name, catalog, Readiness()) for name in named)]
        for cause in dict.fromkeys(filter(None, (unpriced(each, "this agent") for each in models))):
            readiness.block(Code.NOT_READY, cause, _PATH)


def check_standing(standing: Standing, head: AgentConfig, model: ResolvedModel | None, readiness: Readiness) -> None:
    """Add the blockers and warnings about this month's spending.

    This is not a part of resolving, since the head that lifts a ceiling must be publishable.
    """
    readiness.blockers += standing.reached
    readiness.warnings += standing.near
    if standing.budget.monthly_cost and not head.budget.monthly_cost and (cause := unpriced(model, "the live version")):
        readiness.warn(Code.NOT_READY, f"{cause} Until then, or until you publish, the head can't be tried.", _PATH)
