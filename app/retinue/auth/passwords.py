"""Password hashes. They are slow on purpose, so they are made outside transactions and off the event loop."""

from functools import cache
from typing import NewType

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from pydantic import Field

from retinue.core.data.validation import Value, validate
from retinue.core.pools import BoundedPool

PasswordHash = NewType("PasswordHash", str)

AT_ONCE = 2  # Each hash takes 64 MiB while it is made.
MAX_WAITING = 200

_hasher = PasswordHasher()
_pool = BoundedPool("passwords", AT_ONCE, MAX_WAITING, "Too many people are signing in. Try again in a moment.")


class _NewPassword(Value):
    password: str = Field(min_length=8, max_length=1024)


async def hash_password(password: str) -> PasswordHash:
    validate(_NewPassword, {"password": password})
    return PasswordHash(await _pool.run(_hasher.hash, password))


@cache
def _decoy() -> str:
    return _hasher.hash("decoy")


async def matches(stored: str | None, password: str) -> bool:
    """Tell whether the password is right.

    This takes as long without a stored hash, so that timing doesn't tell which names exist.
    """
    attempt = password.encode(errors="replace")
    try:
        await _pool.run(lambda: _hasher.verify(stored or _decoy(), attempt))
    except VerificationError:
        return False
    return stored is not None
