"""What a process is doing: a request, an attempt at a run, a model's request, a tool call.

Logs, metrics and traces are all made from these. So a span holds ids, names and numbers, and never anyone's text.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, ContextVar
from time import perf_counter
from typing import Literal, ParamSpec, Protocol, Self, TypeVar

from retinue.core.problems import Refused

P = ParamSpec("P")
T = TypeVar("T")

Kind = Literal["request", "run", "model", "tool"]
Fact = str | int | float | None


class Watcher(Protocol):
    def began(self, span: "Span") -> None: ...

    def ended(self, span: "Span") -> None: ...


WATCHERS: list[Watcher] = []
CURRENT: ContextVar["Span | None"] = ContextVar("span", default=None)


class Span:
    __slots__ = ("_token", "facts", "is_open", "kind", "outcome", "parent", "seconds", "started")

    def __init__(self, kind: Kind, **facts: Fact) -> None:
        self.kind = kind
        self.facts = facts
        self.outcome: str | None = None
        self.is_open = False

    def __enter__(self) -> Self:
        # A task that outlives the request that began it is no longer part of it.
        parent = CURRENT.get()
        self.parent = parent if parent and parent.is_open and self.kind != "request" else None
        self.is_open = True
        self.started = perf_counter()
        self._token = CURRENT.set(self)
        for watcher in WATCHERS:
            watcher.began(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.seconds = perf_counter() - self.started
        self.outcome = self.outcome or _outcome(error)
        for watcher in WATCHERS:
            watcher.ended(self)
        if error and self.kind == "request":
            return  # The HTTP server is about to log the error, and that line needs the request's id.
        self.is_open = False
        CURRENT.reset(self._token)

    def find(self, name: str) -> Fact:
        """Return this span's fact of that name, or else that of the nearest span around it."""
        return self.facts.get(name) or (self.parent.find(name) if self.parent else None)


def _outcome(error: BaseException | None) -> str:
    if error is None:
        return "ok"
    if isinstance(error, Refused):
        return "refused"
    return "error" if isinstance(error, Exception) else "interrupted"


def note_accepted(run_id: str) -> None:
    """Note on the current request's span which run it started.

    Another process may carry out the run, and this id links the two.
    """
    if (span := CURRENT.get()) and span.kind == "request":
        span.facts["run_id"] = run_id


class SpanThreads(ThreadPoolExecutor):
    """A thread pool whose work belongs to the span that submits it, and sees no other context variable."""

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        context = Context()
        context.run(CURRENT.set, CURRENT.get())
        return super().submit(lambda: context.run(work, *args, **kwargs))
