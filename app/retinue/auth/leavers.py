"""What a user has from the packages above, and loses when the identity provider shuts them out."""

from collections.abc import Callable

from retinue.core.db import Session

FAREWELLS: list[Callable[[Session, str], None]] = []  # Filled by the wiring. Each gets the user's id.
