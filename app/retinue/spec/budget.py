from typing import Annotated

from pydantic import Field, StrictInt

from retinue.spec.base import Control, Editor, Section, Tab

_EDITOR = Editor(Tab.ADVANCED, Control.NUMBER, "Budget for each run", unset="No limit")


class Budget(Section):
    """What one run may use. A run that needs more fails with LIMIT_EXCEEDED."""

    rounds: Annotated[StrictInt, _EDITOR] = Field(
        default=16, ge=1, le=10_000, title="Rounds", description="Answers from the model in one run."
    )
    seconds: Annotated[StrictInt | None, _EDITOR] = Field(
        default=None, ge=1, le=30 * 86_400, title="Seconds", description="Time from the start of a run."
    )
    tokens: Annotated[StrictInt | None, _EDITOR] = Field(
        default=None,
        ge=1,
        le=2_000_000_000,
        title="Tokens",
        description="Input and output tokens of all of a run's requests.",
    )
