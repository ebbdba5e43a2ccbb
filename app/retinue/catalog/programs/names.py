"""The rules for a Program's name."""

import re

RESERVED = frozenset(
    {
        "tool_search",
        "load_skill",
        "read_skill_file",
        "final_result",
        "memory_search",
        "memory_remember",
        "memory_forget",
        "forward_request",
        "request_human",
        "finish",
        "assign_task",
        "list_tasks",
        "create_agent",
        "create_skill",
        "propose_secret",
    }
)
MAX_NAME = 64


def checked_name(name: str) -> str:
    """Return the name, or raise ValueError. Every provider accepts a name that passes, and no MCP tool has one."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name) or "__" in name or len(name) > MAX_NAME:
        raise ValueError(
            f"A Program's name starts with a lower-case letter, and has up to {MAX_NAME} of a-z, 0-9 and single _."
        )
    if name in RESERVED:
        raise ValueError(f'The name "{name}" is reserved.')
    return name
