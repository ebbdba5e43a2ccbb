"""The built-in Program that runs a shell command."""

from typing import Annotated

from pydantic import Field

from retinue.catalog.entries import ToolResult
from retinue.catalog.programs.builtin.confinement import working_folder
from retinue.catalog.programs.commands import run_in
from retinue.catalog.programs.context import CallContext


async def shell(
    context: CallContext, command: str, timeout_seconds: Annotated[int, Field(ge=1, le=600)] = 60
) -> ToolResult:
    """Run a shell command in the working folder. What it leaves in the background is ended with it.

    Args:
        command: For /bin/sh.
        timeout_seconds: How long it may take.
    """
    argv = ["/bin/sh", "-c", command]
    outcome = await run_in(context.database, context.surroundings, argv, working_folder(context), timeout_seconds)
    return outcome.result()
