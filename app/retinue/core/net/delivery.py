"""The request that a delivery makes, and which of its failures are worth another try."""

import json
import math
from contextlib import suppress
from email.utils import parsedate_to_datetime

from retinue.core import clock
from retinue.core.net import outbound
from retinue.core.problems import Code, Refused, refusal
from retinue.core.settings import Settings

SECONDS = 10
MAX_ADDRESS = 2_000
MAX_WAIT = 86_400
MAX_CAUSE = 300


class DeliveryError(Exception):
    """A failed delivery, with a message for admins. `wait` is how many seconds the service asked us to wait."""

    def __init__(self, cause: str, *, is_permanent: bool, wait: float | None = None, is_gone: bool = False) -> None:
        super().__init__(cause)
        self.is_permanent = is_permanent
        self.wait = wait
        self.is_gone = is_gone


def checked_address(settings: Settings, text: str, path: str) -> str:
    """Check the form of an address to deliver to, and return it normalised.

    The outbound policy judges it later, at each delivery, since a name may come to mean another address.
    """
    if len(text) > MAX_ADDRESS:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit is {MAX_ADDRESS:,} characters.", path)
    try:
        url = outbound.parse_url(text)
    except Refused as refused:
        raise refusal(Code.INVALID, str(refused), path) from None
    if url.scheme != "https" and not outbound.is_listed(settings, url):
        raise refusal(Code.INVALID, "Give an https:// address, or list its host in RETINUE_OUTBOUND_ALLOW.", path)
    return str(url)


async def post(
    settings: Settings, address: str, headers: dict[str, str], content: bytes, set_by_admin: bool = False
) -> outbound.HttpResponse:
    """Send a POST, and raise DeliveryError if it gets no answer.

    Redirects are not followed, since that may turn the POST into a GET that succeeds.
    """
    try:
        return await outbound.fetch(
            settings,
            address,
            method="POST",
            headers=headers,
            content=content,
            seconds=SECONDS,
            follows=False,
            set_by_admin=set_by_admin,
        )
    except Refused as refused:
        raise DeliveryError(str(refused), is_permanent=refused.problems[0].code is not Code.UNAVAILABLE) from None


async def post_json(settings: Settings, address: str, body: object) -> outbound.HttpResponse:
    return await post(settings, address, {"Content-Type": "application/json"}, json.dumps(body).encode())


def raise_for_status(service: str, answer: outbound.HttpResponse, said: str = "", wait: object = None) -> None:
    if 200 <= answer.status < 300:
        return
    cause = f"{service} answered with status {answer.status}" + (f": {said}" if said else ".")
    is_passing = answer.status in (408, 429) or answer.status >= 500
    seconds = _seconds(wait or answer.headers.get("retry-after")) if is_passing else None
    raise DeliveryError(cause, is_permanent=not is_passing, wait=seconds)


def _seconds(retry_after: object) -> float | None:
    """Read a Retry-After value, which is a number of seconds or a date, and return the seconds to wait."""
    seconds = math.nan
    with suppress(ValueError):
        seconds = float(str(retry_after))
    with suppress(ValueError, TypeError):
        seconds = (parsedate_to_datetime(str(retry_after)) - clock.now()).total_seconds()
    return min(seconds, MAX_WAIT) if seconds > 0 else None
