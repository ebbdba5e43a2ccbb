"""What the packages above this one add to runs. `wiring` adds them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from retinue.agents.heads import SavedAgent
from retinue.core.db import Session

if TYPE_CHECKING:
    from retinue.runtime.attempt import Attempt
    from retinue.runtime.own_tools import OwnTool

# Each may refuse a new run of a saved agent.
ADMISSIONS: list[Callable[[Session, SavedAgent], None]] = []
TOOL_FAMILIES: list[Callable[["Attempt"], list["OwnTool"]]] = []
