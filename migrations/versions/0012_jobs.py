"""Background work is claimed in one way, and a suite run keeps what another server needs to go on with it."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "job_holds",
        sa.Column("kind", sa.String(), primary_key=True),
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("process_id", sa.String(), nullable=False),
    )
    op.drop_column("run_extractions", "process_id")
    op.drop_column("channel_messages", "due_at")
    op.add_column("notices", sa.Column("failures", sa.Integer(), nullable=False, server_default="0"))
    op.execute("UPDATE notices SET failures = attempts WHERE state = 'pending' AND attempts < 8")
    # A paused agent notes that it has tasks, as an active one does.
    op.execute(
        "UPDATE agent_duties SET tasks_at = changed_at WHERE tasks_at IS NULL AND agent_key IN"
        " (SELECT agent_key FROM tasks WHERE run_id IS NULL AND cancelled_at IS NULL)"
    )
    # An unfinished suite run has no plan, so it ends as interrupted.
    op.drop_column("suite_runs", "process_id")
    op.add_column("suite_runs", sa.Column("lease", sa.String()))
    op.add_column("suite_runs", sa.Column("plan", sa.JSON()))
    op.add_column("suite_results", sa.Column("case", sa.JSON()))


def downgrade() -> None:
    op.execute("UPDATE agent_duties SET tasks_at = NULL WHERE state <> 'active'")
    op.drop_column("suite_results", "case")
    op.drop_column("suite_runs", "plan")
    op.drop_column("suite_runs", "lease")
    op.add_column("suite_runs", sa.Column("process_id", sa.String(), nullable=False, server_default=""))
    op.drop_column("notices", "failures")
    due_at = sa.Column("due_at", sa.DateTime(timezone=True), nullable=False, server_default="2000-01-01 00:00:00")
    op.add_column("channel_messages", due_at)
    op.add_column("run_extractions", sa.Column("process_id", sa.String()))
    op.drop_table("job_holds")
