"""Tells this process's worker that there is something to do. Without one, another process's sweep finds it."""

from collections.abc import Callable

from retinue.core.db import Database, Session

WAKERS: dict[Database, Callable[[], object]] = {}


def wake_after(session: Session) -> None:
    if waker := WAKERS.get(session.database):
        session.after_commit.append(waker)
