"""What an agent is shown of its caller's conversation."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from retinue.spec.base import Control, Editor, Section, Tab


class HistoryMode(StrEnum):
    """How much of a caller's history an agent sees."""

    CLEAN = "clean"
    INHERIT = "inherit"
    SELECTED = "selected"


_MEANINGS = "Only the request that it is given", "The caller’s conversation so far", "The parts that the caller names"


class ContextPolicy(Section):
    """What an agent is shown besides its own conversation."""

    history: Annotated[HistoryMode, Editor(Tab.CONTEXT, Control.MODE, meanings=_MEANINGS)] = Field(
        default=HistoryMode.CLEAN,
        title="Caller’s history",
        description="What it sees of the conversation of whoever calls it. Its own conversation it always sees.",
    )
