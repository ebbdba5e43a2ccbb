"""Taking secrets out of what tools and outside services say."""

import json
from collections.abc import Collection, Iterable

from sqlmodel import select

from retinue.catalog.changes import GENERATION
from retinue.catalog.secrets.store import place_of
from retinue.catalog.secrets.tables import SecretVersion, UserSecret
from retinue.core.cache import Cached
from retinue.core.canonical import Json
from retinue.core.db import Session
from retinue.core.sealing import REDACTED

MIN_SCRUBBED = 6  # Removing a shorter value, such as "1" or "true", would garble unrelated text.


def scrub(text: str, values: Iterable[str | None]) -> str:
    """Remove secrets that an outside service has echoed."""
    for value in sorted(filter(None, values), key=len, reverse=True):
        text = text.replace(value, REDACTED)
    return text


def scrub_json(value: Json, values: Collection[str]) -> Json:
    if isinstance(value, dict):
        return {key: scrub_json(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [scrub_json(item, values) for item in value]
    return scrub(value, values) if isinstance(value, str) else value


def _all_values(session: Session) -> list[str]:
    sealed = [(row.sealed, place_of(row.name, row.version)) for row in session.exec(select(SecretVersion))]
    sealed += [(row.sealed, row.place) for row in session.exec(select(UserSecret))]
    values = (session.database.keyring.open(*held).strip() for held in sealed)
    return [form for value in values if len(value) >= MIN_SCRUBBED for form in {value, json.dumps(value)[1:-1]}]


_VALUES = Cached(GENERATION, _all_values)


def all_values(session: Session) -> list[str]:
    return _VALUES(session)


def scrub_all(session: Session, text: str) -> str:
    """Remove every secret of the installation and of its users from what a tool has returned."""
    return scrub(text, _VALUES(session))
