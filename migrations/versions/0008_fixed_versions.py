"""A version pins its model, tools and sub-agents, and outlasts its skills. A test run notes its sub-agents."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

_OF_SKILLS = ("skill_versions", "skill_blobs")
_PARTLY_PINNED = sa.text("NOT has_all_pins")


def upgrade() -> None:
    # The versions that exist get their other pins when the database is opened, which has the resolver at hand.
    op.add_column("agent_versions", sa.Column("has_all_pins", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index(
        "ix_agent_versions_partly_pinned",
        "agent_versions",
        ["agent_key"],
        sqlite_where=_PARTLY_PINNED,
        postgresql_where=_PARTLY_PINNED,
    )
    op.add_column("suite_runs", sa.Column("sub_agents_hash", sa.String(), nullable=False, server_default=""))
    for table in _OF_SKILLS:
        with op.batch_alter_table(table) as batch:
            batch.drop_constraint(f"fk_{table}_name", type_="foreignkey")


def downgrade() -> None:
    for table in _OF_SKILLS:
        op.execute(f"DELETE FROM {table} WHERE name NOT IN (SELECT name FROM skills)")
        with op.batch_alter_table(table) as batch:
            batch.create_foreign_key(f"fk_{table}_name", "skills", ["name"], ["name"], ondelete="CASCADE")
    op.drop_column("suite_runs", "sub_agents_hash")
    op.drop_index("ix_agent_versions_partly_pinned", "agent_versions")
    op.drop_column("agent_versions", "has_all_pins")
