"""What a field's declaration can say besides its type, default, limits and description."""

from dataclasses import dataclass
from enum import StrEnum

from retinue.core.validation import Value


class Section(Value):
    """An object with fixed fields, which merges field by field. Any other value is replaced whole."""


class Tab(StrEnum):
    GENERAL = "general"
    ADVANCED = "advanced"

    @property
    def label(self) -> str:
        return self.capitalize()


class Control(StrEnum):
    LINE = "line"
    TEXT = "text"
    NUMBER = "number"
    CHOICE = "choice"
    JSON = "json"
    MODEL = "model"
    FILES = "files"


@dataclass(frozen=True)
class Editor:
    """Where and how the editor shows a field."""

    tab: Tab
    control: Control
    group: str = ""
    rows: int = 3
    unset: str = ""  # What it means to leave the field unset, if the default doesn't say.


class MergesByKey:
    """Marks a map whose entries are changed one at a time, and deleted with null."""
