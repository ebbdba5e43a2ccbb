"""An index for searching runs, and indexes that keep other queries away from old runs."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

_WIDE = re.compile("[\u2e80-\ud7ff\uf900-\ufaff\U00020000-\U0003ffff]")
_PARTIAL = [
    ("ix_runs_children", "runs", ["parent_id"], "parent_id IS NOT NULL"),
    ("ix_runs_unfinished_in_order", "runs", ["number"], "finished_at IS NULL"),
    ("ix_runs_unfinished_of_agent", "runs", ["agent_key", "number"], "finished_at IS NULL"),
    ("ix_run_events_routes", "run_events", ["created_at"], "kind = 'route_taken'"),
    ("ix_conversations_expiring", "conversations", ["agent_key", "updated_at"], "(entry IS NOT NULL OR is_test)"),
]
_ADD = "INSERT INTO search_index (rowid, words) VALUES (new.run_number, new.words);"
_REMOVE = "INSERT INTO search_index (search_index, rowid, words) VALUES ('delete', old.run_number, old.words);"
_SQLITE = [
    "CREATE VIRTUAL TABLE search_index USING fts5(words, content=search_texts, content_rowid=run_number, "
    "tokenize='trigram case_sensitive 1', detail=none, columnsize=0)",
    "INSERT INTO search_index (search_index) VALUES ('rebuild')",
    f"CREATE TRIGGER search_texts_added AFTER INSERT ON search_texts BEGIN {_ADD} END",
    f"CREATE TRIGGER search_texts_changed AFTER UPDATE ON search_texts BEGIN {_REMOVE} {_ADD} END",
    f"CREATE TRIGGER search_texts_removed AFTER DELETE ON search_texts BEGIN {_REMOVE} END",
]
_POSTGRES = [
    # The extension pg_trgm may not be installed, and in some locales it drops every letter but ASCII's.
    "CREATE FUNCTION retinue_trigrams(words text) RETURNS text[] LANGUAGE sql IMMUTABLE STRICT PARALLEL SAFE COST 10000"
    " AS $$ SELECT ARRAY(SELECT found[1] FROM generate_series(1, 3) AS start,"
    " regexp_matches(substr(words, start), '...', 'g') AS found WHERE strpos(found[1], ' ') = 0) $$",
    # Every search reads through the list of pending entries, so it is kept short.
    "CREATE INDEX search_index ON search_texts USING gin (retinue_trigrams(words)) WITH (gin_pending_list_limit = 512)",
]


def upgrade() -> None:
    op.drop_index("ix_runs_parent_id", "runs")
    op.create_index("ix_runs_created_at", "runs", ["created_at", "number"])
    for name, table, columns, where in _PARTIAL:
        op.create_index(name, table, columns, sqlite_where=sa.text(where), postgresql_where=sa.text(where))
    texts = op.create_table(
        "search_texts",
        sa.Column("run_number", sa.Integer(), nullable=False, autoincrement=False),
        sa.Column("words", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("run_number", name="pk_search_texts"),
        sa.ForeignKeyConstraint(["run_number"], ["runs.number"], name="fk_search_texts_run_number", ondelete="CASCADE"),
    )
    _fill(texts)
    for statement in _SQLITE if op.get_bind().dialect.name == "sqlite" else _POSTGRES:
        op.execute(statement)


def _fill(texts: sa.Table) -> None:
    """An unfinished run adds its own words again when it ends, which does no harm."""
    connection = op.get_bind()
    posted: dict[int, str] = {}
    for number, text in connection.execute(sa.text("SELECT after_run, text FROM posted_messages")):
        posted[number] = f"{posted.get(number, '')} {text}"
    page = sa.text("SELECT number, message, output FROM runs WHERE number > :after ORDER BY number LIMIT 500")
    after = 0
    while runs := connection.execute(page, {"after": after}).all():
        rows = [
            {"run_number": number, "words": _words(f"{message} {output or ''} {posted.get(number, '')}")}
            for number, message, output in runs
        ]
        connection.execute(texts.insert(), rows)
        after = runs[-1].number


def _words(text: str) -> str:
    folded = text.casefold().replace("\u0131", "i")
    return " ".join(dict.fromkeys(_WIDE.sub(lambda wide: wide[0] + "\x01", folded).split()))


def downgrade() -> None:
    op.drop_table("search_texts")
    op.execute(
        "DROP TABLE search_index" if op.get_bind().dialect.name == "sqlite" else "DROP FUNCTION retinue_trigrams"
    )
    for name, table, *_ in _PARTIAL:
        op.drop_index(name, table)
    op.drop_index("ix_runs_created_at", "runs")
    op.create_index("ix_runs_parent_id", "runs", ["parent_id"])
