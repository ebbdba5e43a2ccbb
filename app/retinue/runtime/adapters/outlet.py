"""What an adapter reports. It waits here, in order and without secrets, for an attempt to store it."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from decimal import Decimal

from pydantic import BaseModel, Field

from retinue.core.data.canonical import Document
from retinue.runtime.adapters.scrubbing import Scrubber
from retinue.runtime.events import ToolCall, ToolResult


class Usage(BaseModel):
    """For the whole run so far."""

    input_tokens: int = Field(default=0, ge=0, le=10**12)
    output_tokens: int = Field(default=0, ge=0, le=10**12)
    cost: Decimal | None = Field(default=None, ge=0, le=10**6)


@dataclass(frozen=True)
class Request:
    """For a person's permission."""

    tool: str
    arguments: Document
    reason: str
    approved: asyncio.Future[bool] = field(default_factory=asyncio.Future)


Report = str | ToolCall | ToolResult | Request


class Outlet:
    def __init__(self) -> None:
        self.scrubber = Scrubber()
        self.reports: deque[Report] = deque()
        self.changed = asyncio.Event()
        self.usage = Usage()

    def say(self, piece: str) -> None:
        self._add_text(self.scrubber.feed(piece))

    def end_text(self) -> None:
        self._add_text(self.scrubber.flush())

    def report(self, report: ToolCall | ToolResult | Request) -> None:
        """The adapter has scrubbed it."""
        self.end_text()
        self.reports.append(report)
        self.changed.set()

    def _add_text(self, text: str) -> None:
        if text:
            self.reports.append(text)
            self.changed.set()
