"""Canonical JSON: equal values give equal text, whatever the order of their maps."""

import hashlib
import json
from typing import Any

Json = Any
Document = dict[str, Json]


def canonical(value: Json) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def same(a: Json, b: Json) -> bool:
    """Tell whether two values are equal as JSON, in which `true` is not `1`."""
    return bool(a == b) and (isinstance(a, str) or canonical(a) == canonical(b))


def text_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def json_hash(value: Json) -> str:
    return text_hash(canonical(value))
