"""`${sealed:NAME}` in a server's arguments or address stands for the secret `mcp.<id>.sealed.NAME`."""

import re
from collections.abc import Mapping

from retinue.core.canonical import Document

KIND = "sealed"
_PLACEHOLDER = re.compile(r"\$\{sealed:([A-Za-z0-9_-]{1,64})\}")


def placeholder(name: str) -> str:
    return f"${{sealed:{name}}}"


def names_in(settings: Document) -> list[str]:
    texts = [*settings.get("args", ()), settings.get("url") or ""]
    return list(dict.fromkeys(name for text in texts for name in _PLACEHOLDER.findall(text)))


def filled(text: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: values[found[1]], text)
