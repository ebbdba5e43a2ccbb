"""Values that each process caches, and reloads when any process changes what they come from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

from sqlalchemy import bindparam, update
from sqlmodel import col, select

from retinue.core.db import Session
from retinue.core.db.tables import Generation
from retinue.core.ids import new_id

T = TypeVar("T")

_TOKEN = select(Generation.token).where(Generation.name == bindparam("name"))


def bump(session: Session, name: str) -> None:
    """Mark the cached values called `name` as outdated in every process.

    Call this before the write, since it also makes concurrent writers of `name` take turns.
    """
    if name in session.bumped:
        return
    session.bumped.add(name)
    session.insert_new(Generation(name=name, token=""))
    session.run(update(Generation).where(col(Generation.name) == name).values(token=new_id("generation")))


@dataclass(frozen=True)
class Cached(Generic[T]):
    """A value that each process keeps until any process bumps its generation."""

    name: str
    load: Callable[[Session], T]

    def __call__(self, session: Session) -> T:
        if self.name in session.bumped:
            return self.load(session)  # The change is not committed yet, so it must not be cached.
        token = session.run(_TOKEN, name=self.name).scalar()
        entry = session.database.caches.get(self)
        if entry is None or entry[0] != token:
            entry = session.database.caches[self] = (token, self.load(session))
        return cast(T, entry[1])
