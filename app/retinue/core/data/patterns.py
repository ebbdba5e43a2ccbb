"""Users' regular expressions run on RE2, which no input can stall."""

from functools import lru_cache
from typing import Any

import re2

_QUIET = re2.Options()
_QUIET.log_errors = False


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    try:
        return re2.compile(pattern, _QUIET)
    except re2.error as error:
        raise ValueError(f"This is not an RE2 pattern: {error.args[0].decode(errors='replace')}.") from None
