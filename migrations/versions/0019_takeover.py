"""Staff can take a handoff over."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("pauses", sa.Column("taken_at", sa.DateTime(timezone=True)))
    op.add_column("pauses", sa.Column("held_by", sa.String()))
    op.add_column("pauses", sa.Column("held_until", sa.DateTime(timezone=True)))


def downgrade() -> None:
    for name in ("held_until", "held_by", "taken_at"):
        op.drop_column("pauses", name)
