"""The values at places in a document. A place is a path in which "*" is any key or index."""

from collections.abc import Callable, Iterable

from retinue.core.data.canonical import Json
from retinue.core.data.paths import Path


def rewritten(value: Json, places: Iterable[Path], change: Callable[[Path, Json], Json], at: Path = ()) -> Json:
    """Return the value with `change` applied at each of the places that it has. `at` is the value's own path."""
    places = [
        place
        for place in places
        if len(at) <= len(place) and all(step in ("*", own) for step, own in zip(place, at, strict=False))
    ]
    if value is None or not places:
        return value
    if any(len(place) == len(at) for place in places):
        return change(at, value)
    if isinstance(value, dict):
        return {key: rewritten(item, places, change, (*at, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [rewritten(item, places, change, (*at, index)) for index, item in enumerate(value)]
    return value


def found_at(value: Json, places: Iterable[Path]) -> dict[Path, Json]:
    found: dict[Path, Json] = {}
    rewritten(value, places, found.setdefault)
    return found
