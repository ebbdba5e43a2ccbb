"""Finding tools and skills by keyword or exact name."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable

from retinue.catalog.current import Catalog
from retinue.catalog.entries import CatalogEntry

RESULTS = 5
_NAME_WEIGHT = 3


def _words(text: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return {word.removesuffix("s") for word in re.findall(r"[^\W_]+", spaced.casefold())}


def _index(entries: Iterable[CatalogEntry]) -> dict[str, dict[str, int]]:
    index: dict[str, dict[str, int]] = {}
    for entry in entries:
        weights = dict.fromkeys(_words(entry.description[:2000]), 1) | dict.fromkeys(_words(entry.name), _NAME_WEIGHT)
        for word, weight in weights.items():
            index.setdefault(word, {})[entry.name] = weight
    return index


def search(catalog: Catalog, collection: str, query: str, allowed: Callable[[str], bool]) -> list[str]:
    """The best few names among those allowed. Exact names come alone, and a rare word counts for more."""
    if exact := [name for name in dict.fromkeys(re.split(r"[\s,]+", query)) if allowed(name)]:
        return exact[:RESULTS]
    index = catalog.remember(("search", collection), lambda: _index(getattr(catalog, collection).values()))
    scores: Counter[str] = Counter()
    for word in _words(query[:500]):
        matches = index.get(word, {})
        for name, weight in matches.items():
            scores[name] += weight * (1000 + 10_000 // len(matches))
    return heapq.nsmallest(RESULTS, filter(allowed, scores), key=lambda name: (-scores[name], name))
