"""The one shape in which forms, GraphQL, the CLI and Python report what went wrong."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any, Self


class Code(StrEnum):
    INVALID = "INVALID"
    FORBIDDEN = "FORBIDDEN"
    NOT_FOUND = "NOT_FOUND"
    CONFLICT = "CONFLICT"
    IN_USE = "IN_USE"
    PRECONDITION_REQUIRED = "PRECONDITION_REQUIRED"
    NOT_READY = "NOT_READY"
    MISSING_REFERENCE = "MISSING_REFERENCE"
    UNAVAILABLE = "UNAVAILABLE"
    LIMIT_EXCEEDED = "LIMIT_EXCEEDED"


STATUS = {
    Code.INVALID: 400,
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.CONFLICT: 409,
    Code.IN_USE: 409,
    Code.PRECONDITION_REQUIRED: 428,
    Code.NOT_READY: 409,
    Code.MISSING_REFERENCE: 409,
    Code.UNAVAILABLE: 502,
    Code.LIMIT_EXCEEDED: 413,
}


@dataclass(frozen=True, slots=True)
class Problem:
    code: Code
    message: str
    path: str | None = None
    source: str | None = None
    line: int | None = None
    column: int | None = None

    def __str__(self) -> str:
        return f"{self.path}: {self.message}" if self.path else self.message

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        return cls(Code(data["code"]), **{name: value for name, value in data.items() if name != "code"})


class Refused(Exception):
    """An expected failure. Raised inside a transaction, it rolls all of it back."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = list(problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Unanswered(Refused):
    """Something was asked to act and gave no answer, so nobody knows whether it did."""

    def __init__(self, message: str) -> None:
        super().__init__(Problem(Code.UNAVAILABLE, message))


class TryLater(Refused):
    """A refusal by a limit that will lift after `seconds`."""

    def __init__(self, problem: Problem, seconds: int) -> None:
        super().__init__(problem)
        self.seconds = seconds


class Outage(Exception):
    """The database is full or can't be reached.

    This is not a `Refused`, so that nothing takes it for a final answer.
    """

    problems: list[Problem]
    may_have_committed: bool

    def __str__(self) -> str:
        return str(self.problems[0])


def refusal(code: Code, message: str, path: str | None = None) -> Refused:
    return Refused(Problem(code, message, path))
