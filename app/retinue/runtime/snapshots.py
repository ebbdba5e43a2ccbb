"""The large parts of snapshots. Many runs share them, so each is stored once, under its hash."""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import bindparam, insert
from sqlmodel import col, select

from retinue.catalog.current import current_catalog
from retinue.core.db import Session
from retinue.resolver.access import Offer
from retinue.runtime.tables import PinnedText, Run, TextUse

_KNOWN = select(PinnedText.hash).where(col(PinnedText.hash).in_(bindparam("hashes", expanding=True)))
_KEEP = _KNOWN.with_for_update(read=True, key_share=True)  # From a sweep.
_USE = insert(TextUse)
_TEXTS = select(PinnedText).where(col(PinnedText.hash).in_(bindparam("hashes", expanding=True)))


def pin(session: Session, run_id: str, texts: dict[str, str]) -> None:
    for digest in sorted(texts.keys() - set(session.run(_KEEP, hashes=list(texts)).scalars())):
        session.insert_new(PinnedText(hash=digest, text=texts[digest]))
    for digest in texts:
        session.run(_USE, run_id=run_id, hash=digest)


def instructions_of(session: Session, runs: Sequence[Run]) -> list[str]:
    return _texts(session, [run.snapshot["instructions_hash"] for run in runs])


def offers_of(session: Session, runs: Sequence[Run]) -> list[Offer]:
    def load(digest: str) -> Offer:
        return Offer.from_text(_texts(session, [digest])[0])

    catalog = current_catalog(session)
    return [catalog.remember(digest, partial(load, digest)) for digest in (run.snapshot["offer_hash"] for run in runs)]


def _texts(session: Session, hashes: list[str]) -> list[str]:
    texts = {row.hash: row.text for row in session.run(_TEXTS, hashes=hashes)}
    return [texts[digest] for digest in hashes]
