"""Revision numbers that are never used twice for an id, what is kept of a deleted agent, and edits to documents."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_OF_AGENT = "JOIN agents ON agents.key = agent_key"
# For each table: the id that clients name a row by, its number, what to join, and how its audit actions begin.
_NUMBERED = {
    "agents": ("id", "revision", "", None),
    "agent_versions": ("agents.id", "number", _OF_AGENT, None),
    "agent_sharing": ("agents.id", "agent_sharing.revision", _OF_AGENT, None),
    "suites": ("agents.id", "suites.revision", _OF_AGENT, "suite."),
    "channel_endpoints": (
        "agents.id || '/' || channel_endpoints.id",
        "channel_endpoints.revision",
        _OF_AGENT,
        "channel.",
    ),
    "memory_spaces": (
        "coalesce(ref, 'agent:' || agents.id)",
        "memory_spaces.revision",
        f"LEFT {_OF_AGENT}",
        "memory.space.",
    ),
    "memory_documents": ("space_key || '/' || name", "revision", "", None),
    "skills": ("name", "revision", "", "skill."),
    "applications": ("name", "revision", "", "program."),
    "providers": ("id", "revision", "", "provider."),
    "presets": ("id", "revision", "", "preset."),
    "projects": ("id", "revision", "", "project."),
    "environment_profiles": ("id", "revision", "", "environment."),
    "secrets": ("name", "revision", "", "secret."),
    "user_secrets": ("user_id || '/' || name", "revision", "", "user_secret."),
    "mcp_servers": ("id", "revision", "", "mcp_server."),
}


def upgrade() -> None:
    op.add_column("agents", sa.Column("first_revision", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("agents", sa.Column("deleted_by", sa.String(), nullable=True))
    op.add_column("agents", sa.Column("kept", sa.JSON(), nullable=True))
    op.add_column("memory_spaces", sa.Column("listed", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column("memory_documents", sa.Column("hand_edits", sa.Integer(), nullable=False, server_default="0"))
    # The corrected passages, and the gaps that deleted ones have left.
    op.execute(
        "UPDATE memory_documents SET hand_edits = (SELECT count(edited_by) + coalesce(max(passage), 0) - count(*) "
        "FROM memory_entries WHERE document_id = memory_documents.id)"
    )
    op.create_table(
        "last_numbers",
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "id", name=op.f("pk_last_numbers")),
    )
    for table, (name, number, join, actions) in _NUMBERED.items():
        _note(table, f"SELECT {name} AS id, {number} AS number FROM {table} {join}")
        if actions:
            # What is deleted has left only its audit entries, at least one for each of its revisions.
            target = "user_id || '/' || target" if table == "user_secrets" else "target"
            entries = f"FROM audit_entries WHERE action LIKE '{actions}%' GROUP BY {target}"
            _note(table, f"SELECT {target} AS id, count(*) AS number {entries}")


def _note(table: str, found: str) -> None:
    """Note the highest number of each id that the query finds, unless that id has one already."""
    op.execute(
        f"INSERT INTO last_numbers (kind, id, number) SELECT '{table}', id, max(number) FROM ({found}) AS found "
        "WHERE id IS NOT NULL GROUP BY id ON CONFLICT DO NOTHING"
    )


def downgrade() -> None:
    op.drop_table("last_numbers")
    op.drop_column("memory_documents", "hand_edits")
    op.drop_column("memory_spaces", "listed")
    for column in ("kept", "deleted_by", "first_revision"):
        op.drop_column("agents", column)
