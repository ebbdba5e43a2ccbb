import base64
import binascii
from functools import lru_cache

from sqlalchemy import MetaData


@lru_cache(maxsize=1)
def _tables(database):
    metadata = MetaData()
    metadata.reflect(database.engine)
    if not database.is_sqlite:
        metadata.reflect(database.engine, schema="dbos")
    return list(metadata.tables.values())


def dump_database(database):
    with database.engine.connect() as connection:
        cells = [cell for table in _tables(database) for row in connection.execute(table.select()) for cell in row]
    return "\n".join(f"{cell} {_decoded(cell)}" for cell in cells)


def _decoded(cell):
    try:
        return base64.b64decode(cell, validate=True).decode("latin-1") if isinstance(cell, str) else ""
    except (binascii.Error, ValueError):
        return ""
