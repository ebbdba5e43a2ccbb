"""The count of the times that a run was queued gets a plain name."""

from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.alter_column("runs", "stretch", new_column_name="launch_number")


def downgrade() -> None:
    op.alter_column("runs", "launch_number", new_column_name="stretch")
