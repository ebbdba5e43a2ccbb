"""The tools that come with an agent's permissions. Denies, limits, binds and policies hold for them as for Programs."""

from retinue.catalog.entries import Risk, Tool
from retinue.core.data.canonical import Document
from retinue.core.data.globs import Globs
from retinue.resolver.access import Access
from retinue.spec.config import AgentConfig
from retinue.spec.permissions import Flag


def _tool(name: str, description: str, required: dict[str, str], risk: Risk = Risk.WRITE, **optional: Document) -> Tool:
    texts = {argument: {"type": "string", "description": about} for argument, about in required.items()}
    schema = {"type": "object", "properties": texts | optional, "required": [*required], "additionalProperties": False}
    return Tool(name=name, description=description, parameters=schema, risk=risk, source="builtin", category="agents")


CREATE_AGENT = _tool(
    "create_agent",
    "Create an agent, which can do no more than you.",
    {"name": "What people call it.", "description": "What it is for.", "system_prompt": "How it works."},
    config={
        "type": "object",
        "description": 'Other fields, such as {"tools": {"mode": "selected", "allowed": ["calculator"]}, '
        '"budget": {"rounds": 4}}. Without them it has your model, tools and limits.',
    },
)
CREATE_SKILL = _tool(
    "create_skill",
    "Save instructions as a new skill.",
    {
        "name": "Lower-case words with hyphens.",
        "description": "What it does and when to use it.",
        "body": "Its instructions.",
    },
)
# This tool takes no value, since what a model writes is stored with its run. The person who approves a new secret
# enters it.
PROPOSE_SECRET = _tool(
    "propose_secret",
    "Ask a person for a secret. Never give its value.",
    {"secret": "The secret's name, such as github-token.", "reason": "Why you need it."},
    variable={"type": "string", "description": "The environment variable that should hold it."},
    alias={"type": "string", "description": "The alias by which your API key should fetch it."},
)
ASSIGN_TASK = _tool(
    "assign_task",
    "Give an agent a task, which wakes it. You don't wait for the result.",
    {"agent": "The id of the agent that is to do it.", "task": "What to do, complete in itself."},
)
LIST_TASKS = _tool("list_tasks", "The latest tasks that you assigned, with their status and output.", {}, Risk.READ)

ACTING_TOOLS = {tool.name: tool for tool in (CREATE_AGENT, CREATE_SKILL, PROPOSE_SECRET, ASSIGN_TASK, LIST_TASKS)}
TOOL_FLAGS = {
    CREATE_AGENT.name: Flag.CREATE_AGENTS,
    CREATE_SKILL.name: Flag.CREATE_SKILLS,
    PROPOSE_SECRET.name: Flag.PROPOSE_SECRETS,
    ASSIGN_TASK.name: Flag.ASSIGN_TASKS,
    LIST_TASKS.name: Flag.ASSIGN_TASKS,
}


def is_permitted(config: AgentConfig, name: str) -> bool:
    return config.permissions.allows(TOOL_FLAGS[name]) and name not in Globs(config.tools.disabled)


def acting_tool_names(access: Access) -> list[str]:
    if access.config.adapter.is_outside or not access.calls_tools:
        return []
    return [n for n in ACTING_TOOLS if is_permitted(access.config, n) and access.scope.allows(access.catalog, n)]
