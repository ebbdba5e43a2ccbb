"""Moving every sealed value to a new key. They are found by their form, so a new table needs no code here."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import JSON, Column, MetaData, String, Table, Text, cast, select, update

from retinue.core.crypto.sealing import Keyring
from retinue.core.data.canonical import Json
from retinue.core.db import Session


def reseal_all(session: Session, new: Keyring, skip: Collection[str]) -> int:
    """Reseal the values in every text column and every string of a JSON column. Return how many cells changed."""
    stored = MetaData()  # Reflected, since a command has not imported every table's class.
    stored.reflect(session.connection())
    return sum(
        _reseal_column(session, new, table, column)
        for table in stored.tables.values()
        if table.name not in skip and table.primary_key.columns
        for column in table.columns
        if isinstance(column.type, String | JSON)
    )


def _reseal_column(session: Session, new: Keyring, table: Table, column: Column[Any]) -> int:
    old = session.database.keyring
    count = 0
    for key in session.run(select(*table.primary_key).where(cast(column, Text).contains(f"{old.key_id}:"))).all():
        row = [part == value for part, value in zip(table.primary_key, key, strict=True)]
        value = session.run(select(column).where(*row)).scalar_one()
        if (resealed := _resealed(value, old, new)) != value:
            count += session.run(update(table).where(*row).values({column: resealed})).rowcount
    return count


def _resealed(value: Json, old: Keyring, new: Keyring) -> Json:
    match value:
        case str():
            return old.reseal(value, new) or value
        case list():
            return [_resealed(item, old, new) for item in value]
        case dict():
            return {name: _resealed(item, old, new) for name, item in value.items()}
    return value
