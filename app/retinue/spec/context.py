"""What an agent is shown of its caller's conversation, and where a channel's conversations begin and end."""

import re
from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, Field

from retinue.spec.base import Control, Editor, Section, Tab
from retinue.spec.heartbeat import TimeZone
from retinue.spec.units import Duration, DurationText


class HistoryMode(StrEnum):
    """How much of a caller's history an agent sees."""

    CLEAN = "clean"
    INHERIT = "inherit"
    SELECTED = "selected"


class SessionScope(StrEnum):
    """Which of a channel's messages make one conversation."""

    PER_CHANNEL_PEER = "per_channel_peer"
    PER_PEER = "per_peer"
    PER_THREAD = "per_thread"
    MAIN = "main"


def _time_of_day(text: str) -> str:
    if not re.fullmatch(r"([01][0-9]|2[0-3]):[0-5][0-9]", text):
        raise ValueError("Write a time like 04:00 or 23:30.")
    return text


def _in_channels(control: Control, unset: str = "", meanings: tuple[str, ...] = ()) -> Editor:
    return Editor(Tab.CONTEXT, control, "Conversations in channels", unset=unset, meanings=meanings)


_SCOPES = (
    "One for each person in each channel",
    "One for each linked user, across channels",
    "One for each thread",
    "One that everybody shares",
)

_MEANINGS = "Only the request that it is given", "The caller’s conversation so far", "The parts that the caller names"


class ContextPolicy(Section):
    """What an agent is shown besides its own conversation."""

    history: Annotated[HistoryMode, Editor(Tab.CONTEXT, Control.MODE, meanings=_MEANINGS)] = Field(
        default=HistoryMode.CLEAN,
        title="Caller’s history",
        description="What it sees of the conversation of whoever calls it. Its own conversation it always sees.",
    )
    session_scope: Annotated[SessionScope, _in_channels(Control.MODE, meanings=_SCOPES)] = Field(
        default=SessionScope.PER_CHANNEL_PEER,
        title="Conversation scope",
        description="Which direct messages make one conversation. A room has its own, or one for each thread.",
    )
    idle_reset: Annotated[Duration, _in_channels(Control.LINE)] = Field(
        default=DurationText("3d"), title="Idle reset", description="After so long a silence, a new one begins."
    )
    daily_reset: Annotated[Annotated[str, AfterValidator(_time_of_day)] | None, _in_channels(Control.LINE, "Never")] = (
        Field(default=None, title="Daily reset", description="A time, as HH:MM, after which a new one begins each day.")
    )
    timezone: Annotated[TimeZone, _in_channels(Control.LINE)] = Field(
        default="UTC", title="Time zone of the reset", description="An IANA name, such as Europe/Paris."
    )
