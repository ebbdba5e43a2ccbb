from enum import StrEnum


class View(StrEnum):
    """The places beside the Configure tabs where fields are edited, on the same draft."""

    FLOW = "flow"
    PUBLISH = "publish"

    @property
    def label(self) -> str:
        return self.capitalize()
