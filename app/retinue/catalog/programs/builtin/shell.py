from typing import Annotated

from pydantic import Field

from retinue.catalog.entries import ToolResult
from retinue.catalog.programs.builtin.confinement import working_folder
from retinue.catalog.programs.context import CallContext
from retinue.catalog.programs.processes import run_command


async def shell(
    context: CallContext, command: str, timeout_seconds: Annotated[int, Field(ge=1, le=600)] = 60
) -> ToolResult:
    """Run a shell command in the working folder. What it leaves in the background is ended with it.

    Args:
        command: For /bin/sh.
        timeout_seconds: How long it may take.
    """
    outcome = await run_command(["/bin/sh", "-c", command], working_folder(context), timeout_seconds)
    return outcome.result()
