"""The built-in Program that tells the time."""

from datetime import UTC
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from retinue.core import clock
from retinue.core.problems import Code, refusal


def current_time(timezone: str = "UTC") -> str:
    """Tell the current date, time and day of the week.

    Args:
        timezone: An IANA name, such as Europe/Paris.
    """
    try:
        now = clock.now().astimezone(UTC if timezone == "UTC" else ZoneInfo(timezone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise refusal(Code.INVALID, f'There is no time zone "{timezone}". Use a name like Europe/Paris.') from None
    return f"{now.isoformat(timespec='seconds')} ({now:%A}, {timezone})"
