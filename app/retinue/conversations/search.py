"""The index by which a run is found from any part of a word in its message, its answer or what was posted after it.

Each run has one row of words, which goes when the run does. The database itself keeps an index of every three
characters in those rows: FTS5 on SQLite, and GIN on PostgreSQL. So a backup or a move copies only the rows.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Executable, Integer, Select, column, func, literal, select, table
from sqlalchemy.dialects import postgresql, sqlite
from sqlmodel import col

from retinue.conversations.tables import SEARCH_INDEX, SearchText
from retinue.core.db import Session

_MOST_TRIGRAMS = 48  # More would narrow a search no further.
# Chinese, Japanese and Korean have many words of two characters. A filler after each character makes those long enough.
_WIDE = re.compile("[\u2e80-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff]")
_FTS5 = table(SEARCH_INDEX, column("rowid", Integer), column(SEARCH_INDEX))


def words_of(text: str) -> list[str]:
    """Return what stands between the spaces of a text, each once, and without case.

    Each character is changed by itself, so a part of a word stays a part of it. A change here needs a migration.
    """
    folded = text.casefold().replace("\u0131", "i")  # The capital of the dotless i is a plain I.
    return list(dict.fromkeys(_WIDE.sub(lambda wide: wide[0] + "\x01", folded).split()))


def add_words(session: Session, run_number: int, text: str) -> None:
    """Let the run be found by this text too."""
    session.run(_adding(session.database.is_sqlite), run_number=run_number, words=" ".join(words_of(text)))


@cache
def _adding(on_sqlite: bool) -> Executable:
    new = (sqlite.insert if on_sqlite else postgresql.insert)(SearchText)
    both = col(SearchText.words) + " " + new.excluded.words
    return new.on_conflict_do_update(index_elements=["run_number"], set_={"words": both})


def has_words(session: Session, run_number: Any, text: str) -> ColumnElement[bool]:
    """A condition that each word of the text is part of one of the run's. It reads that run's row alone."""
    # Not EXISTS, which PostgreSQL may answer by reading every row beforehand.
    found = select(func.count()).where(col(SearchText.run_number) == run_number, *_containing(session, words_of(text)))
    return found.correlate_except(SearchText).scalar_subquery() > 0


def likely_runs(session: Session, text: str) -> Select[int]:
    """Select, by the index, the number of every run that has the words of the text, and of a few that don't."""
    words = words_of(text)
    starts = ((word, start) for word in words for start in range(len(word) - 2))
    trigrams = list(dict.fromkeys(word[start : start + 3] for word, start in starts))[:_MOST_TRIGRAMS]
    numbers = select(col(SearchText.run_number)).correlate(None)
    if not trigrams:  # The words are too short for the index.
        return numbers.where(*_containing(session, words))
    if session.database.is_sqlite:
        query = " ".join('"{}"'.format(trigram.replace('"', '""')) for trigram in trigrams)
        return select(_FTS5.c.rowid).where(_FTS5.c[SEARCH_INDEX].match(query))
    wanted = literal(trigrams, postgresql.ARRAY(postgresql.TEXT))
    return numbers.where(func.retinue_trigrams(SearchText.words).bool_op("@>")(wanted))


def _containing(session: Session, words: Iterable[str]) -> list[ColumnElement[bool]]:
    position = func.instr if session.database.is_sqlite else func.strpos
    return [position(SearchText.words, word) > 0 for word in words]
