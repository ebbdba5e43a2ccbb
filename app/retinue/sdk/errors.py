from collections.abc import Iterator
from contextlib import contextmanager

from retinue.core.problems import Code, Outage, Problem, Refused


class RetinueError(Refused):
    """Something was refused, or a run did not succeed. `problems` says why, and `run_id` in which run, if any."""

    def __init__(self, *problems: Problem, run_id: str | None = None) -> None:
        super().__init__(*problems)
        self.run_id = run_id


class DecisionError(RetinueError):
    """The model's `answer` is not one of the options."""

    def __init__(self, *problems: Problem, run_id: str | None = None, answer: str = "") -> None:
        super().__init__(*problems, run_id=run_id)
        self.answer = answer


def invalid(message: str, path: str | None = None) -> RetinueError:
    return RetinueError(Problem(Code.INVALID, message, path))


@contextmanager
def public_errors() -> Iterator[None]:
    try:
        yield
    except RetinueError:
        raise
    except (Refused, Outage) as refused:
        raise RetinueError(*refused.problems) from None
