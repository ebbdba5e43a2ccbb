"""Recall from one space whose words are spread as in natural text: a few are in most entries, most in a few."""

import itertools
import random
import time

from retinue import wiring
from retinue.memory.backend import NewEntry
from retinue.memory.current import backend
from retinue.memory.entries import recall
from retinue.memory.spaces import create_space
from tests.bench.tables import progress
from tests.bench.timing import Connection

VOCABULARY = [f"w{rank}" for rank in range(1, 30_001)]
ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))
BATCH = 1_000


def sentence(chance, length):
    return " ".join(chance.choices(VOCABULARY, cum_weights=ZIPF, k=length))


def prepare(installation, size):
    chance = random.Random(5)
    start = time.perf_counter()
    with installation.database() as database:
        with database.writing() as session:
            space = create_space(session, wiring.operator(session), "large")
        for first in range(0, size, BATCH):
            texts = (f"customer n{number} {sentence(chance, 12)}" for number in range(first, first + BATCH))
            with database.writing() as session:
                backend().add(session, space.key, [NewEntry(text=text, author="bench") for text in texts])
    progress(f"Adding {size:,} entries took {time.perf_counter() - start:.1f} s.")
    connection = Connection.to(installation.serve())

    def recalling(query):
        # In process, since the cost of a request would hide how that of the search grows.
        def once(number):
            with database.reading() as session:
                assert recall(session, [space.key], query(random.Random(number)), 8)

        return once

    def among(chance, first, last, count):
        return " ".join(chance.sample(VOCABULARY[first:last], count))

    return {
        "Recall by one rare word": recalling(lambda chance: f"n{chance.randrange(1_000)}"),
        "Recall by a word that every entry has": recalling(lambda _: "customer"),
        "Recall by 3 of the 10 commonest words": recalling(lambda chance: among(chance, 0, 10, 3)),
        "Recall by 3 words of ranks 10 to 100": recalling(lambda chance: among(chance, 10, 100, 3)),
        "Recall by 3 words of ranks 100 to 1,000": recalling(lambda chance: among(chance, 100, 1_000, 3)),
        "Recall by a sentence of 15 words": recalling(lambda chance: sentence(chance, 15)),
        "The space's page": lambda _: connection.get("/memory/shared:large"),
    }


def report(rig):
    sides = [prepare(rig.installation(), size) for size in (1_000, 100_000)]
    rig.compare_sizes("Many memories", "ms at 1,000 → 100,000 entries (ratio)", *sides)
