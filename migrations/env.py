"""Run by `retinue.core.db.startup.migrate`, which supplies the connection and owns the transaction."""

from alembic import context
from sqlmodel import SQLModel

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=SQLModel.metadata,
    render_as_batch=True,
    transactional_ddl=True,
    # On SQLite, DBOS keeps its own tables beside ours.
    include_name=lambda name, kind, _: kind != "table" or name in SQLModel.metadata.tables,
)
context.run_migrations()
