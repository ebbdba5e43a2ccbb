"""Agents are offered to members, whose runs are marked, and a run can take another's place."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("agent_sharing", sa.Column("offered", sa.String(), nullable=False, server_default="nobody"))
    op.add_column("runs", sa.Column("as_member", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("runs", sa.Column("replaced_by", sa.String(), nullable=True))


def downgrade() -> None:
    op.drop_column("runs", "replaced_by")
    op.drop_column("runs", "as_member")
    op.drop_column("agent_sharing", "offered")
