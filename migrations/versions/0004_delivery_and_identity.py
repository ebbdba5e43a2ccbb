"""What it takes for answers to arrive, for a cut answer to say so, and for a conversation to stay one person's."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("visitors", sa.Column("read_at", sa.DateTime(timezone=True), nullable=True))
    op.add_column("chat_bookmarks", sa.Column("held", sa.JSON(), nullable=False, server_default="[]"))
    op.add_column("chat_bookmarks", sa.Column("taken", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("chat_bookmarks", sa.Column("notice_digest", sa.String(), nullable=True))
    op.create_index("ix_chat_bookmarks_notice_digest", "chat_bookmarks", ["notice_digest"])
    op.add_column("conversations", sa.Column("subject", sa.String(), nullable=True))
    op.add_column("runs", sa.Column("truncated", sa.Boolean(), nullable=False, server_default=sa.false()))
    with op.batch_alter_table("channel_replies") as replies:
        replies.add_column(sa.Column("run_id", sa.String(), nullable=True))
        replies.create_foreign_key("fk_channel_replies_run_id", "runs", ["run_id"], ["id"], ondelete="CASCADE")
        replies.create_index("ix_channel_replies_run_id", ["run_id"])
    op.execute(
        "UPDATE channel_replies SET run_id = (SELECT run_id FROM channel_messages AS message "
        "WHERE message.endpoint_key = channel_replies.endpoint_key AND message.id = channel_replies.in_reply_to)"
    )
    _mark_truncated_runs()
    _mark_identified_conversations()


def _mark_truncated_runs() -> None:
    """A run's answer was cut if the last of its messages was."""
    runs = sa.table("runs", sa.column("id"), sa.column("status"), sa.column("truncated", sa.Boolean))
    events = sa.table(
        "run_events", sa.column("run_id"), sa.column("sequence"), sa.column("kind"), sa.column("data", sa.JSON)
    )
    last_was_cut = (
        sa.select(events.c.data["partial"].as_boolean())
        .where(events.c.run_id == runs.c.id, events.c.kind == "message")
        .order_by(events.c.sequence.desc())
        .limit(1)
        .scalar_subquery()
    )
    op.execute(runs.update().where(runs.c.status == "succeeded", last_was_cut).values(truncated=True))


def _mark_identified_conversations() -> None:
    """The subject of a host's token was not stored, so all that is known of these is that they have one."""
    states = sa.table("conversation_states", sa.column("conversation_id"), sa.column("writes", sa.JSON))
    conversations = sa.table("conversations", sa.column("id"), sa.column("subject"), sa.column("is_test", sa.Boolean))
    mark = conversations.update().where(~conversations.c.is_test).values(subject="unknown")
    connection = op.get_bind()
    for conversation_id, writes in connection.execute(sa.select(states)).all():
        if any(write["writer"] == "host" for write in writes.values()):
            connection.execute(mark.where(conversations.c.id == conversation_id))


def downgrade() -> None:
    with op.batch_alter_table("channel_replies") as replies:
        replies.drop_index("ix_channel_replies_run_id")
        replies.drop_column("run_id")
    op.drop_column("runs", "truncated")
    op.drop_column("conversations", "subject")
    op.drop_index("ix_chat_bookmarks_notice_digest", "chat_bookmarks")
    op.drop_column("chat_bookmarks", "notice_digest")
    op.drop_column("chat_bookmarks", "taken")
    op.drop_column("chat_bookmarks", "held")
    op.drop_column("visitors", "read_at")
