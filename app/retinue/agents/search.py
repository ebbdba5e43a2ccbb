"""The search index: any part of a word in a name or id, and the start of a word in a description.

Terms are matched by prefix in an ordinary index, which both databases have without extensions.
"""

import re
import unicodedata

from sqlalchemy import ColumnElement, bindparam, delete, exists, insert, select
from sqlmodel import col

from retinue.agents.tables import AgentRow, SearchTerm
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.db.columns import OrderedText, starts_with

TERM_LENGTH = 24
MAX_WORDS = 8
# With more matches than this, reading agents in the list's order fills a page sooner than sorting them all.
_COMMON = 200
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe"})  # Unicode doesn't take these apart.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")

_TERM = col(SearchTerm.term)
_MATCHES = (
    select(col(SearchTerm.agent_key)).where(starts_with(_TERM, bindparam("word", type_=OrderedText))).limit(_COMMON)
)


def fold(text: str) -> str:
    """Return the text without case and accents."""
    plain = unicodedata.normalize("NFKD", text.casefold().translate(_STROKED))
    return "".join(character for character in plain if not unicodedata.combining(character))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+|[^\w\x00-\x7f\s]", fold(text))


def _terms(agent_id: str, fields: Document) -> set[str]:
    described = _words(fields.get("description", ""))
    anywhere = [*_words(f"{agent_id} {fields['name']}"), *filter(_UNSPACED.search, described)]
    parts = (word[start : start + TERM_LENGTH] for word in anywhere for start in range(len(word)))
    return {*parts, *(word[:TERM_LENGTH] for word in described)}


def reindex(session: Session, key: int, agent_id: str, before: Document | None, after: Document) -> None:
    if before and all(before.get(name) == after.get(name) for name in ("name", "description")):
        return
    old = _terms(agent_id, before) if before else set()
    new = _terms(agent_id, after)
    if old - new:
        session.run(delete(SearchTerm).where(col(SearchTerm.agent_key) == key, _TERM.in_(old - new)))
    if new - old:
        session.connection().execute(insert(SearchTerm), [{"agent_key": key, "term": term} for term in new - old])


def conditions(session: Session, text: str) -> list[ColumnElement[bool]]:
    """Return the conditions that an agent's row must meet to match every word of the text."""
    words = [word[:TERM_LENGTH] for word in _words(text)[:MAX_WORDS]]
    if text.strip() and not words:
        return [col(AgentRow.position).contains(fold(text.strip()), autoescape=True)]
    found: list[ColumnElement[bool]] = []
    for word in words:
        keys = session.run(_MATCHES, word=word).scalars().all()
        has_word = exists().where(col(SearchTerm.agent_key) == AgentRow.key, starts_with(_TERM, word))
        # The OR keeps a planner from turning this into a join that starts from every match.
        common = has_word | col(AgentRow.key).is_(None)
        found.append(col(AgentRow.key).in_(set(keys)) if len(keys) < _COMMON else common)
    return found
