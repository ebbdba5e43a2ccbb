"""Equal snapshots are stored once. A run holds the hash of its own, and what a list of runs shows of it."""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_BATCH = 200
_RUNS = sa.text(f"SELECT number, CAST(snapshot AS TEXT) FROM runs WHERE number > :after ORDER BY number LIMIT {_BATCH}")
_STORE = sa.text("INSERT INTO run_texts (hash, text) VALUES (:hash, :text) ON CONFLICT DO NOTHING")
_POINT = sa.text(
    "UPDATE runs SET snapshot_hash = :hash, agent_id = :agent_id, revision = :revision, is_draft = :draft, "
    "snapshot = '{}' WHERE number = :number"
)


def upgrade() -> None:
    op.add_column("runs", sa.Column("snapshot_hash", sa.String()))
    op.add_column("runs", sa.Column("agent_id", sa.String()))
    op.add_column("runs", sa.Column("revision", sa.Integer()))
    op.add_column("runs", sa.Column("is_draft", sa.Boolean(), nullable=False, server_default=sa.false()))
    _move_snapshots()
    with op.batch_alter_table("runs") as batch:
        batch.drop_column("snapshot")
        batch.alter_column("snapshot_hash", nullable=False)
        batch.create_foreign_key("fk_runs_snapshot_hash", "run_texts", ["snapshot_hash"], ["hash"])
    op.create_index("ix_runs_snapshot_hash", "runs", ["snapshot_hash"])
    _create_uses("snapshot_text_uses", "snapshot_hash", "run_texts.hash")
    op.execute(
        "INSERT INTO snapshot_text_uses (snapshot_hash, hash) "
        "SELECT DISTINCT snapshot_hash, hash FROM run_text_uses JOIN runs ON runs.id = run_id"
    )
    op.drop_table("run_text_uses")


def _move_snapshots() -> None:
    connection = op.get_bind()
    after = 0
    while runs := connection.execute(_RUNS, {"after": after}).all():
        texts = {}
        pointers = []
        for number, text in runs:
            digest = hashlib.sha256(text.encode()).hexdigest()
            texts[digest] = text
            snapshot = json.loads(text)
            listed = {name: snapshot[name] for name in ("agent_id", "revision", "draft")}
            pointers.append({"number": number, "hash": digest, **listed})
        connection.execute(_STORE, [{"hash": digest, "text": text} for digest, text in texts.items()])
        connection.execute(_POINT, pointers)
        after = runs[-1].number


def _create_uses(table: str, user: str, target: str) -> None:
    op.create_table(
        table,
        sa.Column(user, sa.String(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["hash"], ["run_texts.hash"], name=f"fk_{table}_hash"),
        sa.ForeignKeyConstraint([user], [target], name=f"fk_{table}_{user}", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint(user, "hash", name=f"pk_{table}"),
    )
    op.create_index(f"ix_{table}_hash", table, ["hash"])


def downgrade() -> None:
    _create_uses("run_text_uses", "run_id", "runs.id")
    op.execute(
        "INSERT INTO run_text_uses (run_id, hash) "
        "SELECT id, hash FROM runs JOIN snapshot_text_uses USING (snapshot_hash)"
    )
    op.drop_table("snapshot_text_uses")
    op.add_column("runs", sa.Column("snapshot", sa.JSON()))
    as_json = "text" if op.get_bind().dialect.name == "sqlite" else "CAST(text AS JSON)"
    op.execute(f"UPDATE runs SET snapshot = (SELECT {as_json} FROM run_texts WHERE hash = snapshot_hash)")
    op.drop_index("ix_runs_snapshot_hash", "runs")
    with op.batch_alter_table("runs") as batch:
        batch.alter_column("snapshot", nullable=False)
        batch.drop_constraint("fk_runs_snapshot_hash", type_="foreignkey")
        for name in ("snapshot_hash", "agent_id", "revision", "is_draft"):
            batch.drop_column(name)
