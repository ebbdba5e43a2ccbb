"""What an adapter reports. It waits here, in order and without secrets, for an attempt to store it."""

import asyncio
import json
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal

from pydantic import BaseModel, Field

from retinue.catalog.secrets.scrubbing import scrub
from retinue.core.data.canonical import Document, Json
from retinue.core.data.validation import storable
from retinue.runtime.events import ToolCall, ToolResult

_MAX_DEPTH = 30


class Scrubber:
    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._held = ""

    def add(self, secrets: Iterable[str | None]) -> None:
        for secret in filter(None, secrets):
            self._secrets |= {secret, json.dumps(secret)[1:-1]}

    def text(self, text: str) -> str:
        return storable(scrub(text, self._secrets))

    def value(self, value: Json, depth: int = 0) -> Json:
        """Return a JSON value without secrets, and fit to store."""
        if isinstance(value, dict | list) and depth < _MAX_DEPTH:
            if isinstance(value, list):
                return [self.value(item, depth + 1) for item in value]
            return {self.text(key): self.value(item, depth + 1) for key, item in value.items()}
        is_plain = value is None or (isinstance(value, int | float) and -math.inf < value < math.inf)
        return value if is_plain and self.text(str(value)) == str(value) else self.text(str(value))

    def feed(self, piece: str) -> str:
        """Return as much of a stream as is known to be safe. An end that may begin a secret is held back."""
        text = self._held + piece
        cut = len(text)
        while (earlier := min((_start(text, cut, secret) for secret in self._secrets), default=cut)) < cut:
            cut = earlier
        self._held = text[cut:]
        return self.text(text[:cut])

    def flush(self) -> str:
        held = self._held
        self._held = ""
        return self.text(held)


def _start(text: str, cut: int, secret: str) -> int:
    """Return where a secret may begin that reaches past the cut, or else the cut."""
    at = max(cut - len(secret) + 1, 0)
    while (at := text.find(secret[0], at, cut)) >= 0:
        if secret.startswith(text[at : at + len(secret)]):
            return at
        at += 1
    return cut


class Usage(BaseModel):
    """What the adapter has reported for the whole run so far."""

    input_tokens: int = Field(default=0, ge=0, le=10**12)
    output_tokens: int = Field(default=0, ge=0, le=10**12)
    cost: Decimal | None = Field(default=None, ge=0, le=10**6)


@dataclass(frozen=True)
class Request:
    """The adapter asks for a person's permission."""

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
        """Queue a call, a result or a question, from which the caller has already removed the secrets."""
        self.end_text()
        self.reports.append(report)
        self.changed.set()

    def _add_text(self, text: str) -> None:
        if text:
            self.reports.append(text)
            self.changed.set()
