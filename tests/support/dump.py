import base64
import binascii

from sqlalchemy import MetaData


def dump_database(database):
    metadata = MetaData()
    metadata.reflect(database.engine)
    if not database.is_sqlite:
        metadata.reflect(database.engine, schema="dbos")
    with database.engine.connect() as connection:
        cells = [
            cell for table in metadata.tables.values() for row in connection.execute(table.select()) for cell in row
        ]
    return "\n".join(f"{cell} {_decoded(cell)}" for cell in cells)


def _decoded(cell):
    try:
        return base64.b64decode(cell, validate=True).decode("latin-1") if isinstance(cell, str) else ""
    except (binascii.Error, ValueError):
        return ""
