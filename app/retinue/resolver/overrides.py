"""What a conversation or a call may change about the config that it runs."""

from retinue.core.paths import format_path
from retinue.core.problems import Code, Problem, Refused
from retinue.spec.config import AgentConfig, parse_config
from retinue.spec.patch import Patch

OVERRIDABLE = {"model", "thinking_effort", "system_prompt", "response_instructions", "budget"}


def apply_overrides(config: AgentConfig, patch: Patch) -> AgentConfig:
    problems = [
        Problem(Code.FORBIDDEN, "An override can't change this field.", format_path(path))
        for path in patch.edits
        if path[0] in AgentConfig.model_fields and path[0] not in OVERRIDABLE
    ]
    result = parse_config(AgentConfig, patch.apply(config.document()))
    for name, limit in config.budget:
        asked = getattr(result.budget, name)
        if limit is not None and (asked is None or asked > limit):
            problems.append(
                Problem(Code.FORBIDDEN, f"An override can only lower this from {limit:,}.", f"budget.{name}")
            )
    if problems:
        raise Refused(*problems)
    return result
