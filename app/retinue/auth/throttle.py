"""Limits on wrong passwords. An attempt is counted first, and refunded if the password was right."""

import hmac
import math

from retinue.auth.tables import User
from retinue.core.db import Database, Session
from retinue.core.db.rates import use_rates
from retinue.core.db.tables import RateUse
from retinue.core.net.addresses import network_of
from retinue.core.problems import Code, Problem, TryLater
from retinue.core.wording import counted
from retinue.spec.units import DurationText, Rate

_WINDOW = DurationText("10m")
# One address gets only a part of an account's allowance, so it can't shut the owner out.
NAME_AT_ADDRESS = Rate(max=5, per=_WINDOW)
NAME = Rate(max=20, per=_WINDOW)
ADDRESS = Rate(max=30, per=_WINDOW)
OWNER = Rate(max=10, per=_WINDOW)


def mark_of(database: Database, user: User) -> str:
    """Return the mark that shows that a browser has known the user's present password. It signs nobody in."""
    return database.keyring.digest(f"known browser {user.id} {user.password_hash}")


def count_attempt(session: Session, name: str, user: User | None, ip: str | None, mark: str) -> list[RateUse]:
    """Count a sign-in attempt, or refuse if there have been too many.

    It is counted by the name as typed, so one that nobody has is treated like any other.
    """
    if user and hmac.compare_digest(mark.encode(errors="replace"), mark_of(session.database, user).encode()):
        # Strangers can't reach this counter, from however many addresses they try.
        return _count(session, {f"browsers of {user.id}": OWNER})
    name = name.strip().casefold()
    network = ip and network_of(ip)
    rates = {f"name {name}": NAME, f"address {network}": ADDRESS, f"pair {network} {name}": NAME_AT_ADDRESS}
    return _count(session, rates)


def count_confirmation(session: Session, user: User) -> list[RateUse]:
    """Count a try at the current password, which someone who is signed in gives to change it."""
    return _count(session, {f"confirmations of {user.id}": OWNER})


def _count(session: Session, rates: dict[str, Rate]) -> list[RateUse]:
    digest = session.database.keyring.digest  # People type passwords into the name's field.
    try:
        return use_rates(session, {f"sign-in {digest(counter)}": rate for counter, rate in rates.items()})
    except TryLater as later:
        message = f"Too many wrong passwords. Try again in {counted(math.ceil(later.seconds / 60), 'minute')}."
        raise TryLater(Problem(Code.LIMIT_EXCEEDED, message), later.seconds) from None
