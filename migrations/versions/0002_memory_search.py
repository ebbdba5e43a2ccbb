"""The full-text index of memory, which each database has in its own form."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    if op.get_bind().dialect.name == "sqlite":
        op.execute(
            "CREATE VIRTUAL TABLE memory_search "
            "USING fts5(terms, space_key UNINDEXED, tokenize=ascii, detail=none, columnsize=0)"
        )
        return
    op.execute(
        "CREATE TABLE memory_search (rowid integer PRIMARY KEY, space_key text NOT NULL, terms tsvector NOT NULL)"
    )
    # With fastupdate, every search would read through the list of pending entries.
    op.execute("CREATE INDEX ix_memory_search_terms ON memory_search USING gin (terms) WITH (fastupdate = off)")
    op.execute("CREATE INDEX ix_memory_search_space ON memory_search (space_key, rowid)")


def downgrade() -> None:
    op.drop_table("memory_search")
