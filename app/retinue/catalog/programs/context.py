"""What a Program is given when it is called, besides its arguments."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from retinue.catalog.programs.commands import Surroundings
from retinue.catalog.programs.stopwatch import Stopwatch
from retinue.core.db import Database


class Agents(Protocol):
    """How a run reaches other agents. Each method returns text for the model, or raises `Refused`."""

    async def list(self, search: str) -> str: ...

    async def delegate(self, agent: str, task: str) -> str: ...

    async def send_message(self, run_id: str, message: str) -> str: ...

    async def read_output(self, run_id: str) -> str: ...


@dataclass(frozen=True)
class CallContext:
    database: Database
    cwd: Path | None = None  # The agent's environment.cwd, checked and with its links resolved.
    agents: Agents | None = None  # None when a Program is run by hand.
    surroundings: Surroundings = field(default_factory=Surroundings)  # Of the commands that it runs.
    stopwatch: Stopwatch = field(default_factory=Stopwatch, kw_only=True)
