"""Persons have monthly ceilings, and a rotated key's old token may work for a while."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

_THIS_MONTH = """
    INSERT INTO person_spending (person_id, month, tokens, micro_dollars)
    SELECT person_id, :month, SUM(input_tokens + output_tokens + child_tokens), COALESCE(SUM(micro_dollars), 0)
    FROM runs WHERE person_id IS NOT NULL AND parent_id IS NULL AND created_at >= :since GROUP BY person_id
"""


def upgrade() -> None:
    op.create_table(
        "person_spending",
        sa.Column("person_id", sa.String(), primary_key=True),
        sa.Column("month", sa.Date(), primary_key=True),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("micro_dollars", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "person_ceilings",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("person_id", sa.String(), primary_key=True),
        sa.Column("tokens", sa.BigInteger()),
        sa.Column("micro_dollars", sa.BigInteger()),
    )
    op.create_table(
        "person_reservations",
        sa.Column("request_id", sa.String(), primary_key=True),
        sa.Column("person_id", sa.String(), primary_key=True, index=True),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("micro_dollars", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.add_column("credentials", sa.Column("former_hash", sa.String()))
    op.add_column("credentials", sa.Column("former_until", sa.DateTime(timezone=True)))
    op.create_index("ix_credentials_former_hash", "credentials", ["former_hash"])
    since = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    month = sa.bindparam("month", since.date(), sa.Date())
    op.execute(sa.text(_THIS_MONTH).bindparams(month, sa.bindparam("since", since, sa.DateTime(timezone=True))))


def downgrade() -> None:
    op.drop_index("ix_credentials_former_hash", "credentials")
    op.drop_column("credentials", "former_until")
    op.drop_column("credentials", "former_hash")
    for table in ("person_reservations", "person_ceilings", "person_spending"):
        op.drop_table(table)
