"""What binds secrets from outside the catalog. A secret that is bound outlives the entry that it was made for."""

from collections.abc import Callable

from retinue.core.db import Session

BINDERS: list[Callable[[Session], set[str]]] = []  # Filled by the wiring. Each gives the names that it binds.


def is_bound(session: Session, name: str) -> bool:
    return any(name in names(session) for names in BINDERS)
