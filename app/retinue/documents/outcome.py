"""What a plan would do, or an apply has done."""

from dataclasses import dataclass, field
from enum import StrEnum

from retinue.core.data.canonical import Json
from retinue.core.problems import Problem


class Action(StrEnum):
    """What an operation does."""

    CREATE = "create"
    SET = "set"
    REMOVE = "remove"
    DELETE = "delete"
    COMMAND = "command"


@dataclass(frozen=True)
class Operation:
    """One step of a plan. It never holds a credential."""

    kind: str
    id: str
    action: Action
    path: str
    summary: str
    before: Json = None
    after: Json = None


@dataclass(frozen=True)
class Receipt:
    """A new key, or how something outside the database went after the commit."""

    summary: str
    ok: bool = True
    token: str | None = field(default=None, repr=False)


@dataclass
class Outcome:
    operations: list[Operation] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    receipts: list[Receipt] = field(default_factory=list)
    agent_id: str | None = None  # Only for a single document.
    hash: str | None = None  # Only for a plan of many documents.
