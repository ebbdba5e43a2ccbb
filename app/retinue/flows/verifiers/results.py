"""What a verifier's tool has said."""

import json
import re
from contextlib import suppress

from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.canonical import Document, Json
from retinue.spec.calls import is_number


def success_in(*texts: str | None) -> Document | None:
    """The first of these that is a JSON object with `valid` decides, and only `true` is a yes."""
    for text in filter(None, texts):
        with suppress(ValueError, RecursionError):
            result = json.loads(text)
            if isinstance(result, dict) and "valid" in result:
                return result if result["valid"] is True else None
    return None


def without_echo(value: Json, code: str) -> Json:
    """A tool may have changed the code's case or spacing. A longer word that happens to hold it is no echo."""
    characters = re.sub(r"[\s-]", "", code) or code
    echo = re.compile(r"(?<![^\W_])" + r"[\s-]*".join(map(re.escape, characters)) + r"(?![^\W_])", re.IGNORECASE)

    def clean(part: Json) -> Json:
        if isinstance(part, dict):
            return {clean(name): clean(item) for name, item in part.items()}
        if isinstance(part, list):
            return list(map(clean, part))
        if is_number(part) and str(part) == characters.lstrip("0"):
            return REDACTED
        return echo.sub(REDACTED, part) if isinstance(part, str) else part

    return clean(value)
