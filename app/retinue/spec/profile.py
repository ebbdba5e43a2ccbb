"""How an agent appears to people, and where it stands among the others."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from retinue.core.data.validation import NOT_BLANK, Identifier, Name
from retinue.spec.base import Control, Editor, Section, Tab
from retinue.spec.flows.texts import Pattern

MAX_PICTURE = 100_000
MAX_SYMBOL = 16  # One emoji can be ten code points.

Suggestion = Annotated[str, Field(max_length=200), NOT_BLANK]


def _avatar(text: str) -> str:
    is_picture = re.fullmatch(r"data:image/(png|jpeg|gif|webp);base64,[A-Za-z0-9+/]+=*", text)
    if not is_picture and (len(text) > MAX_SYMBOL or not text.strip()):
        raise ValueError("Give an emoji, initials, or a PNG, JPEG, GIF or WebP picture as a data: URL.")
    return text


def _color(text: str) -> str:
    if not re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        raise ValueError('Write a colour like "#2457d6". In YAML it needs the quotes.')
    return text


def _line(unset: str) -> Editor:
    return Editor(Tab.ADVANCED, Control.LINE, "Profile", unset=unset)


class Profile(Section):
    """How an agent appears to people, and where it stands among the others."""

    display: Annotated[Name | None, _line("Its name")] = Field(
        default=None, title="Display name", description="What visitors and callers see."
    )
    avatar: Annotated[Annotated[str, Field(max_length=MAX_PICTURE), AfterValidator(_avatar)] | None, _line("None")] = (
        Field(default=None, title="Avatar", description="An emoji, initials, or a small picture as a data: URL.")
    )
    color: Annotated[Annotated[str, AfterValidator(_color)] | None, _line("Blue")] = Field(
        default=None, title="Colour", description="For the widget and the organisation chart, as #rrggbb."
    )
    role: Annotated[Name | None, _line("None")] = Field(
        default=None, title="Role", description="Its kind of work, such as engineer. The organisation chart shows it."
    )
    title: Annotated[Name | None, _line("None")] = Field(
        default=None, title="Title", description="Its post, such as Head of Support. The organisation chart shows it."
    )
    summary: Annotated[str, Editor(Tab.ADVANCED, Control.TEXT, "Profile", rows=2)] = Field(
        default="", max_length=16_000, title="Summary", description="What it does, in the chat, widget and A2A card."
    )
    suggestions: Annotated[list[Suggestion], Editor(Tab.ADVANCED, Control.LINES, "Profile")] = Field(
        default=[],
        max_length=6,
        title="Suggested first messages",
        description="One on each line. People can send one with a click, from the agent's card in the chat.",
    )
    reports_to: Annotated[Identifier | None, _line("Nobody")] = Field(
        default=None, title="Reports to", description="The id of the agent above it in the organisation chart."
    )
    mention_patterns: Annotated[list[Pattern], Editor(Tab.ADVANCED, Control.JSON, "Profile", rows=2)] = Field(
        default=[],
        max_length=100,
        title="Mention patterns",
        description="RE2 patterns. In a channel's group, a message that matches one is addressed to the agent.",
    )
