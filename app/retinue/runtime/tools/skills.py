"""Reading a run's skills, at the versions that it is pinned to."""

from retinue.catalog.skills.reading import read_skill, read_skill_file
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.attempt.run_tools import RunTool, RunToolCall, ToolOutput, strings

_NAME = "The skill's name."


def skill_tools(attempt: Attempt) -> list[RunTool]:
    def pinned(call: RunToolCall) -> tuple[str, int]:
        skill = call.allowed.skill(call.arguments["name"])
        return skill.stored_name, attempt.offer.skills[skill.name]

    async def load(call: RunToolCall) -> ToolOutput:
        return ToolOutput(await attempt.read(read_skill, *pinned(call)))

    async def read_file(call: RunToolCall) -> ToolOutput:
        return ToolOutput(await attempt.read(read_skill_file, *pinned(call), call.arguments["path"]))

    if not attempt.offer.skills:
        return []
    about = "Read a skill's instructions, and the list of its files."
    file = strings(name=_NAME, path="The file's path within the skill.")
    # Skills have limits of their own.
    return [
        RunTool("load_skill", about, strings(name=_NAME), load, max_result=None),
        RunTool("read_skill_file", "Read one of a skill's files.", file, read_file, max_result=None),
    ]
