"""Taking secrets out of what an adapter gives, even when one arrives in pieces."""

import json
import math
from collections.abc import Iterable

from retinue.catalog.secrets.scrubbing import scrub
from retinue.core.data.canonical import Json
from retinue.core.data.validation import storable

_MAX_DEPTH = 30


class Scrubber:
    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._held = ""

    def add(self, secrets: Iterable[str | None]) -> None:
        for secret in filter(None, secrets):
            self._secrets |= {secret, json.dumps(secret)[1:-1]}

    def text(self, text: str) -> str:
        return storable(scrub(text, self._secrets))

    def value(self, value: Json, depth: int = 0) -> Json:
        """Also made fit to store."""
        if isinstance(value, dict | list) and depth < _MAX_DEPTH:
            if isinstance(value, list):
                return [self.value(item, depth + 1) for item in value]
            return {self.text(key): self.value(item, depth + 1) for key, item in value.items()}
        is_plain = value is None or (isinstance(value, int | float) and -math.inf < value < math.inf)
        return value if is_plain and self.text(str(value)) == str(value) else self.text(str(value))

    def feed(self, piece: str) -> str:
        """As much of a stream as is known to be safe. An end that may begin a secret is held back."""
        text = self._held + piece
        cut = len(text)
        while (earlier := min((_start(text, cut, secret) for secret in self._secrets), default=cut)) < cut:
            cut = earlier
        self._held = text[cut:]
        return self.text(text[:cut])

    def flush(self) -> str:
        held = self._held
        self._held = ""
        return self.text(held)


def _start(text: str, cut: int, secret: str) -> int:
    """Where the secret may begin so that it reaches past the cut. The cut, if nowhere."""
    at = max(cut - len(secret) + 1, 0)
    while (at := text.find(secret[0], at, cut)) >= 0:
        if secret.startswith(text[at : at + len(secret)]):
            return at
        at += 1
    return cut
