"""Column types that behave alike on SQLite and PostgreSQL."""

from typing import Any

from sqlalchemy import JSON, ColumnElement, String, and_, column, text
from sqlalchemy.schema import Index
from sqlmodel import SQLModel

# Named constraints let a migration alter them on SQLite.
SQLModel.metadata.naming_convention = {
    "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    "fk": "fk_%(table_name)s_%(column_0_N_name)s",
    "pk": "pk_%(table_name)s",
}

JsonColumn: Any = JSON(none_as_null=True)
# Sorted by code point on both, which cursors and prefix searches rely on.
OrderedText: Any = String().with_variant(String(collation="C"), "postgresql")


def starts_with(ordered: Any, prefix: Any) -> ColumnElement[bool]:
    """Return a prefix condition, as a range that an index on ordered text can serve.

    It avoids BETWEEN, in which PostgreSQL takes no collation.
    """
    return and_(ordered >= prefix, ordered <= prefix + "\U0010ffff")


def partial_index(name: str, *on: str, where: str, unique: bool = False) -> Index:
    return Index(name, *map(column, on), unique=unique, sqlite_where=text(where), postgresql_where=text(where))
