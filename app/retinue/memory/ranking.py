"""Finding the best entries at a cost that hardly grows with the space.

Ranking every match would cost as much as the commonest word has entries. So the counts of the words choose a bounded
set of candidates: all entries with one of the rarest words, and the newest that combine the commoner ones.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations

from retinue.core.db import Session
from retinue.memory import index
from retinue.memory.words import words

MAX_QUERY_WORDS = 400
RARE_CANDIDATES = 100
COMMON_CANDIDATES = 30
COMBINED_WORDS = 3
# BM25's usual constants. A word counts once in an entry, however often it is there.
K1 = 1.2
B = 0.75


def best_keys(session: Session, space_keys: Sequence[str], query: str, limit: int) -> list[int]:
    asked = words(query)
    if len(asked) > MAX_QUERY_WORDS:  # The question comes before or after what was pasted.
        asked = asked[: MAX_QUERY_WORDS // 2] + asked[-MAX_QUERY_WORDS // 2 :]
    frequency: Counter[str] = Counter()
    word_of: dict[str, str] = {}
    candidates: index.Matches = {}
    total = 0
    for space_key in dict.fromkeys(space_keys):
        terms = {index.term(space_key, word): word for word in asked}
        found = index.counts(session, [space_key], [index.EVERY_ENTRY, *terms])
        size = found.get((space_key, index.EVERY_ENTRY), 0)
        counts = {term: found[space_key, term] for term in terms if (space_key, term) in found}
        candidates |= _candidates(session, space_key, size, counts, limit)
        total += size
        for term, count in counts.items():
            word_of[term] = terms[term]
            frequency[terms[term]] += count
    if not candidates:
        index.probe(session)  # A broken index must not pass for an empty one.
        return []
    weights = {term: math.log((total + 1) / (frequency[word] + 0.5)) for term, word in word_of.items()}
    return _ranked(candidates, weights)[:limit]


def _candidates(session: Session, space_key: str, size: int, counts: dict[str, int], limit: int) -> index.Matches:
    common = sorted(counts, key=counts.__getitem__)
    rare: list[str] = []
    room = budget = max(RARE_CANDIDATES, limit)
    while common and counts[common[0]] <= room:
        room -= counts[common[0]]
        rare.append(common.pop(0))
    found = index.having_any(session, rare, budget) if rare else {}

    wanted = max(COMMON_CANDIDATES, limit)
    leading = common[:COMBINED_WORDS]
    more: index.Matches = {}
    for terms in _subsets_largest_first(leading):
        share = math.prod(counts[term] / max(size, counts[term]) for term in terms)
        dense = wanted < share * counts[terms[0]]  # Walking from the newest entry passes fewer than the index holds.
        more |= index.having_all(session, space_key, terms, wanted, dense=dense)
        if len(more) >= limit:
            break
    return found | more


def _subsets_largest_first(terms: list[str]) -> list[list[str]]:
    """Return the sets of terms to try, in order: all of them, then each pair, then each alone."""
    return [list(some) for size in range(len(terms), 0, -1) for some in combinations(terms, size)]


def _ranked(candidates: index.Matches, weights: dict[str, float]) -> list[int]:
    lengths = {key: terms.count(" ") + 1 for key, terms in candidates.items()}
    average = sum(lengths.values()) / len(lengths)

    def score(key: int) -> tuple[float, int]:
        terms = candidates[key]
        weight = sum(weight for term, weight in weights.items() if term in terms)
        return weight / (1 + K1 * (1 - B + B * lengths[key] / average)), key

    return sorted(candidates, key=score, reverse=True)
