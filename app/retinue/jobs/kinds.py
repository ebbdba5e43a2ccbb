"""How a package declares a kind of job.

A job has no row of its own. It is the work that some row waits for, such as a notice that is pending, and it is named
by its kind and a key. So whatever stores, deletes, copies or restores that row does the same to the job.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from functools import cache
from typing import Any

from sqlalchemy import BindParameter, Executable, Select, String, bindparam, cast, literal, select, union_all

from retinue.core import clock
from retinue.core.db import Session

# In a query that is built once, this stands for the time at which it is executed.
NOW: BindParameter[datetime] = bindparam("now", callable_=lambda: clock.now())


class InCommands(Enum):
    """What a command or a script does about a kind of job. It has no DBOS, and there may be no server."""

    NEVER = auto()
    # It does the jobs that it starts, and they end with it. Their rows name the command, so servers pass them over.
    UNTIL_EXIT = auto()
    # It does the jobs that it starts, and waits for them before it exits. If it dies, a server does them.
    TO_THE_END = auto()
    # It does whichever are due, and waits a short while for them before it exits.
    WHEN_DUE = auto()


@dataclass(frozen=True, eq=False)
class JobKind:
    name: str
    # Selects the keys of the jobs that should be under way. It is asked every second, so it must not read ended rows.
    # A key is stored in DBOS's tables, and must be an id.
    due: Select[Any] | Callable[[Session], Iterable[object]]
    at_once: int | None = 4  # In each process.
    in_commands: InCommands = InCommands.NEVER
    # A server that is draining, or that only serves requests, leaves these jobs to others.
    asks_models: bool = False
    # Each key is started only once. DBOS then needn't line up the starts of a key, which makes its queue cheaper.
    starts_once: bool = False
    # Ends the work that only the process with this id could have done.
    abandon: Callable[[Session, str], object] | None = None

    @property
    def needs_hold(self) -> bool:
        return self.in_commands in (InCommands.TO_THE_END, InCommands.WHEN_DUE)


# Does the job with this key. It is never called twice at once for a key, but it is called again after a crash, and
# sometimes when nothing is left to do. So it reads its row first, and stores its result together with its end.
Work = Callable[[str], Awaitable[object]]
Workers = Mapping[JobKind, Work]


def due_jobs(session: Session, kinds: tuple[JobKind, ...]) -> list[tuple[JobKind, str]]:
    """Return every job of these kinds that should be under way. One statement asks all the kinds that have a query."""
    query = due_query(kinds)
    jobs = [] if query is None else [(kinds[position], key) for position, key in session.run(query)]
    for kind in kinds:
        if not isinstance(kind.due, Select):
            jobs += [(kind, str(key)) for key in kind.due(session)]
    return list(dict.fromkeys(jobs))


@cache
def due_query(kinds: tuple[JobKind, ...]) -> Executable | None:
    parts = [
        select(literal(position), cast(kind.due.subquery().c[0], String))
        for position, kind in enumerate(kinds)
        if isinstance(kind.due, Select)
    ]
    return union_all(*parts) if parts else None
