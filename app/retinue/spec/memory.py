"""What an agent remembers between conversations."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field, StrictBool

from retinue.spec.base import Control, Editor, Section, Tab
from retinue.spec.units import EntryName, Names

SELF = "self"


class MemoryMode(StrEnum):
    """What an agent does with memory."""

    OFF = "off"
    READ_ONLY = "read_only"
    READ_WRITE = "read_write"


class MemoryPolicy(Section):
    """The spaces that an agent recalls from, and the one that it writes to."""

    mode: Annotated[MemoryMode, Editor(Tab.MEMORY, Control.CHOICE)] = Field(
        default=MemoryMode.OFF, title="Memory", description="Turning it off deletes nothing."
    )
    read_spaces: Annotated[Names, Editor(Tab.MEMORY, Control.NAMES)] = Field(
        default=["self"], title="Reads from", description="Each is `self`, `project:<id>` or `shared:<id>`."
    )
    write_space: Annotated[EntryName, Editor(Tab.MEMORY, Control.LINE)] = Field(
        default="self", title="Writes to", description="One of the spaces that it reads."
    )
    required: Annotated[StrictBool, Editor(Tab.MEMORY, Control.FLAG)] = Field(
        default=False, title="Required", description="A run fails before it asks the model if memory is down."
    )
