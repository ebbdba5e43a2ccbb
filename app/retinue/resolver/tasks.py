"""The tools that come with `permissions.assign_tasks`."""

from retinue.core.globs import Globs
from retinue.spec.config import AgentConfig
from retinue.spec.permissions import Flag

ASSIGN_TASK, LIST_TASKS = "assign_task", "list_tasks"


def task_tool_names(config: AgentConfig, calls_tools: bool) -> list[str]:
    if config.adapter.is_outside or not (config.permissions.allows(Flag.ASSIGN_TASKS) and calls_tools):
        return []
    return [name for name in (ASSIGN_TASK, LIST_TASKS) if name not in Globs(config.tools.disabled)]
