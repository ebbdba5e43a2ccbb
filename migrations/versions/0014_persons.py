"""Each conversation and run has its person, and a user's conversation is private to them."""

import hashlib
import json

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

_INDEXES = (
    ("ix_conversations_person", "conversations", ["person_id", "last_run"], "person_id IS NOT NULL"),
    ("ix_conversations_below", "conversations", ["root_id"], "root_id IS NOT NULL"),
    ("ix_runs_person", "runs", ["person_id", "number"], "person_id IS NOT NULL"),
    ("ix_conversations_expiring", "conversations", ["agent_key", "updated_at"], "private_to IS NULL"),
)
_PARENTS = """
    SELECT DISTINCT child.conversation_id, parent.conversation_id FROM runs child
    JOIN runs parent ON parent.id = child.parent_id JOIN conversations own ON own.id = child.conversation_id
    WHERE own.delegated AND child.parent_id IS NOT NULL
"""
_BY_TOKEN = """
    SELECT id, agent_key, user_id, subject, updated_at FROM conversations
    WHERE subject IS NOT NULL AND subject <> 'unknown' AND NOT is_test
"""
_BY_CHANNEL = """
    SELECT runs.conversation_id, message.endpoint_key, message.person_id, message.person_name, endpoint.name,
        message.created_at
    FROM channel_messages message JOIN channel_endpoints endpoint ON endpoint.key = message.endpoint_key
    JOIN runs ON runs.id = message.run_id WHERE NOT message.is_shared ORDER BY message.number DESC
"""


def upgrade() -> None:
    op.create_table(
        "end_users",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("name", sa.String(), nullable=False, index=True),
        sa.Column("named_by", sa.String(), nullable=False),
        sa.Column("display_name", sa.String()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    )
    op.create_table(
        "conversation_openings",
        sa.Column(
            "conversation_id", sa.String(), sa.ForeignKey("conversations.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("user_id", sa.String(), sa.ForeignKey("users.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
    )
    for table in ("conversations", "runs"):
        op.add_column(table, sa.Column("person_id", sa.String()))
        op.add_column(table, sa.Column("private_to", sa.String()))
    op.add_column("conversations", sa.Column("shared", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("conversations", sa.Column("root_id", sa.String()))
    op.add_column("runs", sa.Column("caller_metadata", sa.JSON()))
    op.add_column("runs", sa.Column("rating_comment", sa.String()))
    op.execute("UPDATE conversations SET person_id = user_id, private_to = user_id WHERE entry IS NULL AND NOT is_test")
    _name_end_users()
    _follow_roots()
    for name in ("person_id", "private_to"):
        op.execute(f"UPDATE runs SET {name} = (SELECT {name} FROM conversations WHERE id = runs.conversation_id)")
    op.drop_index("ix_conversations_expiring", "conversations")
    for name, table, columns, condition in _INDEXES:
        where = sa.text(condition)
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)


def _end_user_id(*caller_and_name: str | int) -> str:
    text = json.dumps(caller_and_name, separators=(",", ":"), ensure_ascii=False)
    return f"person_{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def _name_end_users() -> None:
    """A token's subject was kept only as a hash, which is the name until their next message."""
    connection = op.get_bind()
    end_users = {}
    person_of = {}
    for conversation, agent_key, user_id, subject, time in connection.execute(sa.text(_BY_TOKEN)):
        person = person_of[conversation] = _end_user_id("token", agent_key or user_id, subject)
        end_users[person] = {"name": subject[:12], "named_by": "an identity token", "shown": None, "time": time}
    for conversation, endpoint, account, shown, channel, time in connection.execute(sa.text(_BY_CHANNEL)):
        person = person_of[conversation] = _end_user_id("channel", endpoint, account)
        end_users.setdefault(person, {"name": account, "named_by": channel, "shown": shown or None, "time": time})
    if end_users:
        connection.execute(
            sa.text("INSERT INTO end_users VALUES (:id, :name, :named_by, :shown, :time)"),
            [{"id": person, **row} for person, row in end_users.items()],
        )
        connection.execute(
            sa.text("UPDATE conversations SET person_id = :person WHERE id = :id"),
            [{"id": conversation, "person": person} for conversation, person in person_of.items()],
        )


def _follow_roots() -> None:
    """The conversation of a child run takes its person from the one at the top."""
    connection = op.get_bind()
    above: dict[str, str] = {
        child: parent for child, parent in connection.execute(sa.text(_PARENTS)) if child != parent
    }

    def root_of(conversation: str) -> str:
        return root_of(above[conversation]) if conversation in above else conversation

    if above:
        rows = [{"id": conversation, "root": root_of(conversation)} for conversation in above]
        connection.execute(sa.text("UPDATE conversations SET root_id = :root WHERE id = :id"), rows)
    for name in ("person_id", "private_to"):
        of_root = f"(SELECT root.{name} FROM conversations root WHERE root.id = conversations.root_id)"
        op.execute(f"UPDATE conversations SET {name} = {of_root} WHERE root_id IS NOT NULL")


def downgrade() -> None:
    for name, table, _, _ in _INDEXES:
        op.drop_index(name, table)
    where = sa.text("(entry IS NOT NULL OR is_test)")
    op.create_index(*_INDEXES[-1][:3], sqlite_where=where, postgresql_where=where)
    for name in ("rating_comment", "caller_metadata", "private_to", "person_id"):
        op.drop_column("runs", name)
    for name in ("root_id", "shared", "private_to", "person_id"):
        op.drop_column("conversations", name)
    op.drop_table("conversation_openings")
    op.drop_table("end_users")
