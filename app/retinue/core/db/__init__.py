"""The database: connections, transactions, and what every table needs."""

from retinue.core.db.database import Database, Session, begin_sqlite

__all__ = ["Database", "Session", "begin_sqlite"]
