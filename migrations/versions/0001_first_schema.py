"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ORDERED_TEXT = sa.String().with_variant(sa.String(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "agent_sharing",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("agent_key", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("restricted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("agent_key", name=op.f("pk_agent_sharing")),
    )
    op.create_table(
        "agents",
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("id", ORDERED_TEXT, nullable=False),
        sa.Column("position", ORDERED_TEXT, nullable=True),
        sa.Column("is_default", sa.Boolean(), nullable=True),
        sa.Column("managed", sa.Boolean(), nullable=False),
        sa.Column("made_by", sa.Integer(), nullable=True),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("live_version", sa.Integer(), nullable=True),
        sa.Column("schema_version", sa.Integer(), nullable=False),
        sa.Column("document", sa.JSON(), nullable=False),
        sa.Column("files", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_by", sa.String(), nullable=False),
        sa.Column("deleted_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_agents")),
    )
    with op.batch_alter_table("agents", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_agents_made_by"), ["made_by"], unique=False)
        batch_op.create_index("ix_agents_position", ["position", "key"], unique=False)
        batch_op.create_index(
            "uq_agents_default",
            [sa.literal_column("is_default")],
            unique=True,
            sqlite_where=sa.text("is_default IS NOT NULL"),
            postgresql_where=sa.text("is_default IS NOT NULL"),
        )
        batch_op.create_index(
            "uq_agents_id",
            [sa.literal_column("id")],
            unique=True,
            sqlite_where=sa.text("deleted_at IS NULL"),
            postgresql_where=sa.text("deleted_at IS NULL"),
        )

    op.create_table(
        "applications",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("definition", sa.JSON(), nullable=False),
        sa.Column("headers", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_applications")),
    )
    op.create_table(
        "applied_documents",
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("identity", sa.String(), nullable=False),
        sa.Column("file_set", sa.String(), nullable=True),
        sa.Column("declared", sa.JSON(), nullable=False),
        sa.Column("hashes", sa.JSON(), nullable=False),
        sa.Column("versions", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "id", name=op.f("pk_applied_documents")),
    )
    with op.batch_alter_table("applied_documents", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_applied_documents_file_set"), ["file_set"], unique=False)

    op.create_table(
        "audit_entries",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("actor", sa.String(), nullable=False),
        sa.Column("action", sa.String(), nullable=False),
        sa.Column("target", sa.String(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("chain", sa.String(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("mac", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_audit_entries")),
    )
    with op.batch_alter_table("audit_entries", schema=None) as batch_op:
        batch_op.create_index("ix_audit_entries_chain", ["chain", "position"], unique=False)

    op.create_table(
        "catalog_switches",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("restricted", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("kind", "name", name=op.f("pk_catalog_switches")),
    )
    op.create_table(
        "default_model",
        sa.Column("provider", sa.String(), nullable=False),
        sa.Column("model", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("provider", name=op.f("pk_default_model")),
    )
    op.create_table(
        "environment_profiles",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("definition", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_environment_profiles")),
    )
    op.create_table(
        "generations",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("token", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_generations")),
    )
    op.create_table(
        "idempotency_keys",
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("operation", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("request_hash", sa.String(), nullable=False),
        sa.Column("result", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("user_id", "operation", "key", name=op.f("pk_idempotency_keys")),
    )
    op.create_table(
        "instance_keys",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("sealed", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_instance_keys")),
    )
    op.create_table(
        "log_anchors",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("subject", sa.String(), nullable=False),
        sa.Column("subject_position", sa.BigInteger(), nullable=False),
        sa.Column("subject_mac", sa.String(), nullable=False),
        sa.Column("swept", sa.Boolean(), nullable=False),
        sa.Column("chain", sa.String(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("mac", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_log_anchors")),
    )
    with op.batch_alter_table("log_anchors", schema=None) as batch_op:
        batch_op.create_index("ix_log_anchors_chain", ["chain", "position"], unique=False)
        batch_op.create_index("ix_log_anchors_subject", ["subject", "subject_position"], unique=False)

    op.create_table(
        "log_heads",
        sa.Column("chain", sa.String(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("mac", sa.String(), nullable=False),
        sa.Column("seal", sa.String(), nullable=False),
        sa.Column("checkpoint", sa.JSON(), nullable=True),
        sa.PrimaryKeyConstraint("chain", name=op.f("pk_log_heads")),
    )
    op.create_table(
        "mcp_servers",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("description", sa.String(), nullable=False),
        sa.Column("settings", sa.JSON(), nullable=False),
        sa.Column("oauth", sa.JSON(), nullable=True),
        sa.Column("problem", sa.String(), nullable=True),
        sa.Column("tool_count", sa.Integer(), nullable=False),
        sa.Column("tools_hash", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_mcp_servers")),
    )
    op.create_table(
        "memory_spaces",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("key", ORDERED_TEXT, nullable=False),
        sa.Column("ref", ORDERED_TEXT, nullable=True),
        sa.Column("agent_key", sa.Integer(), nullable=True),
        sa.Column("title", sa.String(), nullable=False),
        sa.Column("readers", sa.JSON(), nullable=True),
        sa.Column("writers", sa.JSON(), nullable=True),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("kept", sa.Boolean(), nullable=False),
        sa.Column("gone", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_memory_spaces")),
        sa.UniqueConstraint("agent_key", name=op.f("uq_memory_spaces_agent_key")),
        sa.UniqueConstraint("ref", name=op.f("uq_memory_spaces_ref")),
    )
    op.create_table(
        "model_downloads",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("done_bytes", sa.BigInteger(), nullable=False),
        sa.Column("total_bytes", sa.BigInteger(), nullable=False),
        sa.Column("error", sa.String(), nullable=True),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_model_downloads")),
    )
    op.create_table(
        "notice_webhooks",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("inbox", sa.String(), nullable=False),
        sa.Column("folded_inbox", sa.String(), nullable=False),
        sa.Column("secret", sa.String(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_notice_webhooks")),
        sa.UniqueConstraint("channel", "folded_inbox", name=op.f("uq_notice_webhooks_channel_folded_inbox")),
    )
    op.create_table(
        "presets",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("definition", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_presets")),
    )
    op.create_table(
        "processes",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("url", sa.String(), nullable=True),
        sa.Column("heartbeat_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_processes")),
    )
    op.create_table(
        "program_files",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_program_files")),
    )
    op.create_table(
        "program_sources",
        sa.Column("origin", sa.String(), nullable=False),
        sa.Column("is_file", sa.Boolean(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("functions", sa.JSON(), nullable=False),
        sa.Column("error", sa.String(), nullable=True),
        sa.Column("line", sa.Integer(), nullable=True),
        sa.Column("clash", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("origin", name=op.f("pk_program_sources")),
    )
    op.create_table(
        "projects",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("definition", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_projects")),
    )
    op.create_table(
        "providers",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("base_url", sa.String(), nullable=True),
        sa.Column("secret", sa.String(), nullable=True),
        sa.Column("models", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_providers")),
    )
    op.create_table(
        "push_keys",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("public", sa.String(), nullable=False),
        sa.Column("sealed", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_push_keys")),
    )
    op.create_table(
        "rate_uses",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("counter", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_rate_uses")),
    )
    with op.batch_alter_table("rate_uses", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_rate_uses_counter"), ["counter"], unique=False)

    op.create_table(
        "run_texts",
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("hash", name=op.f("pk_run_texts")),
    )
    op.create_table(
        "secret_proposals",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("secret", sa.String(), nullable=False),
        sa.Column("is_new", sa.Boolean(), nullable=False),
        sa.Column("sealed", sa.String(), nullable=True),
        sa.Column("variable", sa.String(), nullable=True),
        sa.Column("alias", sa.String(), nullable=True),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("proposed_by", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("decision", sa.String(), nullable=True),
        sa.Column("decision_reason", sa.String(), nullable=True),
        sa.Column("decided_by", sa.String(), nullable=True),
        sa.Column("decided_at", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_secret_proposals")),
        sa.UniqueConstraint("id", name=op.f("uq_secret_proposals_id")),
    )
    with op.batch_alter_table("secret_proposals", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_secret_proposals_agent_key"), ["agent_key"], unique=False)

    op.create_table(
        "secrets",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("description", sa.String(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_secrets")),
    )
    op.create_table(
        "skills",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("name", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("description", sa.String(), nullable=False),
        sa.Column("categories", sa.JSON(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_skills")),
    )
    op.create_table(
        "spent_tokens",
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("hash", name=op.f("pk_spent_tokens")),
    )
    with op.batch_alter_table("spent_tokens", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_spent_tokens_expires_at"), ["expires_at"], unique=False)

    op.create_table(
        "user_groups",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", ORDERED_TEXT, nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_user_groups")),
        sa.UniqueConstraint("name", name=op.f("uq_user_groups_name")),
    )
    op.create_table(
        "users",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("folded_name", sa.String(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("password_hash", sa.String(), nullable=True),
        sa.Column("disabled", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_users")),
        sa.UniqueConstraint("folded_name", name=op.f("uq_users_folded_name")),
    )
    op.create_table(
        "agent_drafts",
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("base_revision", sa.Integer(), nullable=False),
        sa.Column("sealed", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_agent_drafts_agent_key")),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name=op.f("fk_agent_drafts_user_id")),
        sa.PrimaryKeyConstraint("agent_key", "user_id", name=op.f("pk_agent_drafts")),
    )
    op.create_table(
        "agent_duties",
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("pause_cause", sa.String(), nullable=True),
        sa.Column("changed_by", sa.String(), nullable=True),
        sa.Column("changed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("schedule", sa.String(), nullable=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("tasks_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("run_id", sa.String(), nullable=True),
        sa.Column("depth", sa.Integer(), nullable=False),
        sa.Column("problem", sa.JSON(), nullable=True),
        sa.Column("refused_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_agent_duties_agent_key")),
        sa.PrimaryKeyConstraint("agent_key", name=op.f("pk_agent_duties")),
    )
    with op.batch_alter_table("agent_duties", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_agent_duties_due_at"), ["due_at"], unique=False)
        batch_op.create_index(
            "ix_agent_duties_paused",
            [sa.literal_column("pause_cause")],
            unique=False,
            sqlite_where=sa.text("pause_cause IS NOT NULL"),
            postgresql_where=sa.text("pause_cause IS NOT NULL"),
        )
        batch_op.create_index(
            "ix_agent_duties_refused",
            [sa.literal_column("refused_at")],
            unique=False,
            sqlite_where=sa.text("refused_at IS NOT NULL"),
            postgresql_where=sa.text("refused_at IS NOT NULL"),
        )
        batch_op.create_index(batch_op.f("ix_agent_duties_tasks_at"), ["tasks_at"], unique=False)

    op.create_table(
        "agent_files",
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_agent_files_agent_key")),
        sa.PrimaryKeyConstraint("agent_key", "hash", name=op.f("pk_agent_files")),
    )
    op.create_table(
        "agent_grants",
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_agent_grants_agent_key")),
        sa.PrimaryKeyConstraint("agent_key", "kind", "name", name=op.f("pk_agent_grants")),
    )
    op.create_table(
        "agent_revisions",
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("schema_version", sa.Integer(), nullable=False),
        sa.Column("document", sa.JSON(), nullable=False),
        sa.Column("files", sa.JSON(), nullable=False),
        sa.Column("note", sa.String(), nullable=True),
        sa.Column("author", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_agent_revisions_agent_key")),
        sa.PrimaryKeyConstraint("agent_key", "number", name=op.f("pk_agent_revisions")),
    )
    op.create_table(
        "agent_shares",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=True),
        sa.Column("group_id", sa.String(), nullable=True),
        sa.Column("level", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agent_sharing.agent_key"], name=op.f("fk_agent_shares_agent_key")),
        sa.ForeignKeyConstraint(
            ["group_id"], ["user_groups.id"], name=op.f("fk_agent_shares_group_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name=op.f("fk_agent_shares_user_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_agent_shares")),
        sa.UniqueConstraint("agent_key", "group_id", name=op.f("uq_agent_shares_agent_key_group_id")),
        sa.UniqueConstraint("agent_key", "user_id", name=op.f("uq_agent_shares_agent_key_user_id")),
    )
    op.create_table(
        "agent_spending",
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("micro_dollars", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_agent_spending_agent_key")),
        sa.PrimaryKeyConstraint("agent_key", "day", name=op.f("pk_agent_spending")),
    )
    op.create_table(
        "agent_terms",
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("term", ORDERED_TEXT, nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_agent_terms_agent_key")),
        sa.PrimaryKeyConstraint("agent_key", "term", name=op.f("pk_agent_terms")),
    )
    with op.batch_alter_table("agent_terms", schema=None) as batch_op:
        batch_op.create_index("ix_agent_terms_term", ["term", "agent_key"], unique=False)

    op.create_table(
        "agent_versions",
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("pins", sa.JSON(), nullable=False),
        sa.Column("config_hash", sa.String(), nullable=False),
        sa.Column("has_sub_agents", sa.Boolean(), nullable=False),
        sa.Column("author", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("withdrawn_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_agent_versions_agent_key")),
        sa.PrimaryKeyConstraint("agent_key", "number", name=op.f("pk_agent_versions")),
    )
    op.create_table(
        "channel_endpoints",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("agent_key", sa.Integer(), nullable=True),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("provider", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("document", sa.JSON(), nullable=False),
        sa.Column("address_by_admin", sa.Boolean(), nullable=False),
        sa.Column("sealed", sa.String(), nullable=True),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("cause", sa.String(), nullable=True),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("account_id", sa.String(), nullable=True),
        sa.Column("account_name", sa.String(), nullable=True),
        sa.Column("errand", sa.String(), nullable=True),
        sa.Column("errand_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("held_until", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_channel_endpoints_agent_key")),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_channel_endpoints")),
        sa.UniqueConstraint("agent_key", "id", name=op.f("uq_channel_endpoints_agent_key_id")),
    )
    with op.batch_alter_table("channel_endpoints", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_channel_endpoints_errand_at"), ["errand_at"], unique=False)

    op.create_table(
        "conversations",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("entry", sa.String(), nullable=True),
        sa.Column("agent_key", sa.Integer(), nullable=True),
        sa.Column("title", sa.String(), nullable=False),
        sa.Column("overrides", sa.JSON(), nullable=False),
        sa.Column("context_from", sa.Integer(), nullable=False),
        sa.Column("delegated", sa.Boolean(), nullable=False),
        sa.Column("is_test", sa.Boolean(), nullable=False),
        sa.Column("last_run", sa.Integer(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_conversations_agent_key")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_conversations")),
    )
    with op.batch_alter_table("conversations", schema=None) as batch_op:
        batch_op.create_index("ix_conversations_idle", ["agent_key", "updated_at"], unique=False)
        batch_op.create_index("ix_conversations_recent", ["user_id", "agent_key", "last_run"], unique=False)

    op.create_table(
        "credentials",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=True),
        sa.Column("role", sa.String(), nullable=True),
        sa.Column("agent_key", sa.Integer(), nullable=True),
        sa.Column("agent_id", sa.String(), nullable=True),
        sa.Column("scope", sa.String(), nullable=True),
        sa.Column("run_id", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name=op.f("fk_credentials_user_id")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_credentials")),
        sa.UniqueConstraint("hash", name=op.f("uq_credentials_hash")),
    )
    with op.batch_alter_table("credentials", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_credentials_agent_key"), ["agent_key"], unique=False)
        batch_op.create_index(batch_op.f("ix_credentials_user_id"), ["user_id"], unique=False)

    op.create_table(
        "group_members",
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("group_id", sa.String(), nullable=False),
        sa.Column("from_provider", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["group_id"], ["user_groups.id"], name=op.f("fk_group_members_group_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name=op.f("fk_group_members_user_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("user_id", "group_id", "from_provider", name=op.f("pk_group_members")),
    )
    with op.batch_alter_table("group_members", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_group_members_group_id"), ["group_id"], unique=False)

    op.create_table(
        "mcp_sign_ins",
        sa.Column("state_hash", sa.String(), nullable=False),
        sa.Column("server_id", sa.String(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("sealed_answer", sa.String(), nullable=True),
        sa.Column("finished", sa.Boolean(), nullable=False),
        sa.Column("error", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(
            ["server_id"], ["mcp_servers.id"], name=op.f("fk_mcp_sign_ins_server_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("state_hash", name=op.f("pk_mcp_sign_ins")),
    )
    op.create_table(
        "mcp_tool_lists",
        sa.Column("server_id", sa.String(), nullable=False),
        sa.Column("tools", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["server_id"], ["mcp_servers.id"], name=op.f("fk_mcp_tool_lists_server_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("server_id", name=op.f("pk_mcp_tool_lists")),
    )
    op.create_table(
        "memory_documents",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("space_key", ORDERED_TEXT, nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("folded_name", ORDERED_TEXT, nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("passages", sa.Integer(), nullable=False),
        sa.Column("pages_without_text", sa.Integer(), nullable=False),
        sa.Column("uploaded_by", sa.String(), nullable=False),
        sa.Column("uploaded_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["space_key"], ["memory_spaces.key"], name=op.f("fk_memory_documents_space_key")),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_memory_documents")),
        sa.UniqueConstraint("space_key", "folded_name", name=op.f("uq_memory_documents_space_key_folded_name")),
    )
    op.create_table(
        "memory_terms",
        sa.Column("space_key", ORDERED_TEXT, nullable=False),
        sa.Column("term", ORDERED_TEXT, nullable=False),
        sa.Column("entries", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["space_key"], ["memory_spaces.key"], name=op.f("fk_memory_terms_space_key")),
        sa.PrimaryKeyConstraint("space_key", "term", name=op.f("pk_memory_terms")),
    )
    op.create_table(
        "program_favourites",
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name=op.f("fk_program_favourites_user_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("user_id", "name", name=op.f("pk_program_favourites")),
    )
    op.create_table(
        "push_subscriptions",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("key_id", sa.String(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("service", sa.String(), nullable=False),
        sa.Column("sealed", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["key_id"], ["push_keys.id"], name=op.f("fk_push_subscriptions_key_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name=op.f("fk_push_subscriptions_user_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_push_subscriptions")),
    )
    with op.batch_alter_table("push_subscriptions", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_push_subscriptions_user_id"), ["user_id"], unique=False)

    op.create_table(
        "secret_versions",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("sealed", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("author", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["name"], ["secrets.name"], name=op.f("fk_secret_versions_name"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("name", "version", name=op.f("pk_secret_versions")),
    )
    op.create_table(
        "skill_blobs",
        sa.Column("name", ORDERED_TEXT, nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["name"], ["skills.name"], name=op.f("fk_skill_blobs_name"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("name", "hash", name=op.f("pk_skill_blobs")),
    )
    op.create_table(
        "skill_versions",
        sa.Column("name", ORDERED_TEXT, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("description", sa.String(), nullable=False),
        sa.Column("body", sa.String(), nullable=False),
        sa.Column("files", sa.JSON(), nullable=False),
        sa.Column("allowed_tools", sa.JSON(), nullable=False),
        sa.Column("properties", sa.JSON(), nullable=False),
        sa.Column("warnings", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("author", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["name"], ["skills.name"], name=op.f("fk_skill_versions_name"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("name", "version", name=op.f("pk_skill_versions")),
    )
    op.create_table(
        "spending_reservations",
        sa.Column("request_id", sa.String(), nullable=False),
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("micro_dollars", sa.BigInteger(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_spending_reservations_agent_key")),
        sa.PrimaryKeyConstraint("request_id", "agent_key", name=op.f("pk_spending_reservations")),
    )
    with op.batch_alter_table("spending_reservations", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_spending_reservations_agent_key"), ["agent_key"], unique=False)

    op.create_table(
        "suite_runs",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("draft", sa.Boolean(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("config_hash", sa.String(), nullable=False),
        sa.Column("suite_revision", sa.Integer(), nullable=False),
        sa.Column("suite_hash", sa.String(), nullable=False),
        sa.Column("whole", sa.Boolean(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("total", sa.Integer(), nullable=False),
        sa.Column("passed", sa.Integer(), nullable=False),
        sa.Column("failed", sa.Integer(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("micro_dollars", sa.BigInteger(), nullable=True),
        sa.Column("process_id", sa.String(), nullable=False),
        sa.Column("started_by", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_suite_runs_agent_key")),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_suite_runs")),
        sa.UniqueConstraint("id", name=op.f("uq_suite_runs_id")),
    )
    with op.batch_alter_table("suite_runs", schema=None) as batch_op:
        batch_op.create_index("ix_suite_runs_agent", ["agent_key", "number"], unique=False)
        batch_op.create_index(
            "ix_suite_runs_unfinished",
            [sa.literal_column("number")],
            unique=False,
            sqlite_where=sa.text("finished_at IS NULL"),
            postgresql_where=sa.text("finished_at IS NULL"),
        )

    op.create_table(
        "suites",
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("document", sa.JSON(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_by", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_suites_agent_key")),
        sa.PrimaryKeyConstraint("agent_key", name=op.f("pk_suites")),
    )
    op.create_table(
        "user_secrets",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("sealed", sa.String(), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name=op.f("fk_user_secrets_user_id")),
        sa.PrimaryKeyConstraint("user_id", "name", name=op.f("pk_user_secrets")),
    )
    op.create_table(
        "a2a_context_names",
        sa.Column("conversation_id", sa.String(), nullable=False),
        sa.Column("caller_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"],
            ["conversations.id"],
            name=op.f("fk_a2a_context_names_conversation_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("conversation_id", name=op.f("pk_a2a_context_names")),
        sa.UniqueConstraint("caller_id", "name", name=op.f("uq_a2a_context_names_caller_id_name")),
    )
    op.create_table(
        "channel_link_codes",
        sa.Column("endpoint_key", sa.String(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["endpoint_key"],
            ["channel_endpoints.key"],
            name=op.f("fk_channel_link_codes_endpoint_key"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["user_id"], ["users.id"], name=op.f("fk_channel_link_codes_user_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("endpoint_key", "user_id", name=op.f("pk_channel_link_codes")),
    )
    op.create_table(
        "channel_links",
        sa.Column("endpoint_key", sa.String(), nullable=False),
        sa.Column("person_id", sa.String(), nullable=False),
        sa.Column("person_name", sa.String(), nullable=False),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["endpoint_key"], ["channel_endpoints.key"], name=op.f("fk_channel_links_endpoint_key"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["user_id"], ["users.id"], name=op.f("fk_channel_links_user_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("endpoint_key", "person_id", name=op.f("pk_channel_links")),
    )
    op.create_table(
        "channel_replies",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("endpoint_key", sa.String(), nullable=False),
        sa.Column("in_reply_to", sa.String(), nullable=False),
        sa.Column("person_id", sa.String(), nullable=False),
        sa.Column("room_id", sa.String(), nullable=False),
        sa.Column("thread", sa.String(), nullable=True),
        sa.Column("is_direct", sa.Boolean(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("cause", sa.String(), nullable=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["endpoint_key"],
            ["channel_endpoints.key"],
            name=op.f("fk_channel_replies_endpoint_key"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_channel_replies")),
    )
    with op.batch_alter_table("channel_replies", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_channel_replies_created_at"), ["created_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_channel_replies_endpoint_key"), ["endpoint_key"], unique=False)
        batch_op.create_index(
            "ix_channel_replies_pending",
            [sa.literal_column("endpoint_key")],
            unique=False,
            sqlite_where=sa.text("due_at IS NOT NULL"),
            postgresql_where=sa.text("due_at IS NOT NULL"),
        )

    op.create_table(
        "channel_rooms",
        sa.Column("endpoint_key", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("enabled", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["endpoint_key"], ["channel_endpoints.key"], name=op.f("fk_channel_rooms_endpoint_key"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("endpoint_key", "id", name=op.f("pk_channel_rooms")),
    )
    op.create_table(
        "conversation_states",
        sa.Column("conversation_id", sa.String(), nullable=False),
        sa.Column("agent_key", sa.Integer(), nullable=True),
        sa.Column("last_run", sa.Integer(), nullable=False),
        sa.Column("writes", sa.JSON(), nullable=False),
        sa.Column("unannounced", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"],
            ["conversations.id"],
            name=op.f("fk_conversation_states_conversation_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("conversation_id", name=op.f("pk_conversation_states")),
    )
    op.create_table(
        "embed_keys",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("origins", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_embed_keys_agent_key")),
        sa.ForeignKeyConstraint(["id"], ["credentials.id"], name=op.f("fk_embed_keys_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_embed_keys")),
    )
    with op.batch_alter_table("embed_keys", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_embed_keys_agent_key"), ["agent_key"], unique=False)

    op.create_table(
        "memory_entries",
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("incarnation", sa.String(), nullable=False),
        sa.Column("key", sa.Integer(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("space_key", ORDERED_TEXT, nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("fingerprint", sa.String(), nullable=True),
        sa.Column("run_id", sa.String(), nullable=True),
        sa.Column("author", sa.String(), nullable=True),
        sa.Column("document_id", sa.String(), nullable=True),
        sa.Column("passage", sa.Integer(), nullable=True),
        sa.Column("page", sa.Integer(), nullable=True),
        sa.Column("label", sa.String(), nullable=True),
        sa.Column("edited_by", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("updated_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["document_id"], ["memory_documents.id"], name=op.f("fk_memory_entries_document_id")),
        sa.ForeignKeyConstraint(["space_key"], ["memory_spaces.key"], name=op.f("fk_memory_entries_space_key")),
        sa.PrimaryKeyConstraint("key", name=op.f("pk_memory_entries")),
        sa.UniqueConstraint("id", name=op.f("uq_memory_entries_id")),
        sa.UniqueConstraint("space_key", "fingerprint", name=op.f("uq_memory_entries_space_key_fingerprint")),
    )
    with op.batch_alter_table("memory_entries", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_memory_entries_document_id"), ["document_id"], unique=False)
        batch_op.create_index("ix_memory_entries_space", ["space_key", "key"], unique=False)

    op.create_table(
        "runs",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("conversation_id", sa.String(), nullable=False),
        sa.Column("parent_id", sa.String(), nullable=True),
        sa.Column("agent_key", sa.Integer(), nullable=True),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("user_id", sa.String(), nullable=False),
        sa.Column("entry", sa.String(), nullable=True),
        sa.Column("key_id", sa.String(), nullable=True),
        sa.Column("started_by", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("response_schema", sa.JSON(), nullable=True),
        sa.Column("snapshot", sa.JSON(), nullable=False),
        sa.Column("context_from", sa.Integer(), nullable=False),
        sa.Column("compacted", sa.Boolean(), nullable=False),
        sa.Column("extracts", sa.Boolean(), nullable=False),
        sa.Column("label", sa.JSON(), nullable=True),
        sa.Column("output", sa.String(), nullable=True),
        sa.Column("result", sa.JSON(), nullable=True),
        sa.Column("problem", sa.JSON(), nullable=True),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("child_tokens", sa.BigInteger(), nullable=False),
        sa.Column("micro_dollars", sa.BigInteger(), nullable=True),
        sa.Column("rating", sa.String(), nullable=True),
        sa.Column("last_sequence", sa.Integer(), nullable=False),
        sa.Column("stretch", sa.Integer(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("interruptions", sa.Integer(), nullable=False),
        sa.Column("paused_seconds", sa.Float(), nullable=False),
        sa.Column("lease", sa.String(), nullable=True),
        sa.Column("holder", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_runs_agent_key")),
        sa.ForeignKeyConstraint(["conversation_id"], ["conversations.id"], name=op.f("fk_runs_conversation_id")),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_runs")),
        sa.UniqueConstraint("id", name=op.f("uq_runs_id")),
    )
    with op.batch_alter_table("runs", schema=None) as batch_op:
        batch_op.create_index("ix_runs_agent", ["agent_key", "number"], unique=False)
        batch_op.create_index("ix_runs_conversation", ["conversation_id", "number"], unique=False)
        batch_op.create_index(batch_op.f("ix_runs_parent_id"), ["parent_id"], unique=False)
        batch_op.create_index(
            "uq_runs_unfinished",
            [sa.literal_column("conversation_id")],
            unique=True,
            sqlite_where=sa.text("finished_at IS NULL"),
            postgresql_where=sa.text("finished_at IS NULL"),
        )

    op.create_table(
        "suite_results",
        sa.Column("suite_run_id", sa.String(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("case_hash", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("conversation_id", sa.String(), nullable=True),
        sa.Column("checks", sa.JSON(), nullable=False),
        sa.Column("judgement", sa.JSON(), nullable=True),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("micro_dollars", sa.BigInteger(), nullable=True),
        sa.Column("seconds", sa.Float(), nullable=True),
        sa.ForeignKeyConstraint(
            ["conversation_id"],
            ["conversations.id"],
            name=op.f("fk_suite_results_conversation_id"),
            ondelete="SET NULL",
        ),
        sa.ForeignKeyConstraint(
            ["suite_run_id"], ["suite_runs.id"], name=op.f("fk_suite_results_suite_run_id"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("suite_run_id", "position", name=op.f("pk_suite_results")),
    )
    with op.batch_alter_table("suite_results", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_suite_results_conversation_id"), ["conversation_id"], unique=False)

    op.create_table(
        "verifier_tries",
        sa.Column("conversation_id", sa.String(), nullable=False),
        sa.Column("verifier", sa.String(), nullable=False),
        sa.Column("wrong", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"],
            ["conversations.id"],
            name=op.f("fk_verifier_tries_conversation_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("conversation_id", "verifier", name=op.f("pk_verifier_tries")),
    )
    op.create_table(
        "channel_messages",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("endpoint_key", sa.String(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("person_id", sa.String(), nullable=False),
        sa.Column("person_name", sa.String(), nullable=False),
        sa.Column("room_id", sa.String(), nullable=False),
        sa.Column("thread", sa.String(), nullable=True),
        sa.Column("is_direct", sa.Boolean(), nullable=False),
        sa.Column("owner_id", sa.String(), nullable=True),
        sa.Column("is_shared", sa.Boolean(), nullable=False),
        sa.Column("sealed", sa.String(), nullable=True),
        sa.Column("run_id", sa.String(), nullable=True),
        sa.Column("told_of", sa.String(), nullable=True),
        sa.Column("asked_input", sa.Boolean(), nullable=False),
        sa.Column("outcome", sa.String(), nullable=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["endpoint_key"],
            ["channel_endpoints.key"],
            name=op.f("fk_channel_messages_endpoint_key"),
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_channel_messages_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_channel_messages")),
        sa.UniqueConstraint("endpoint_key", "id", name=op.f("uq_channel_messages_endpoint_key_id")),
    )
    with op.batch_alter_table("channel_messages", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_channel_messages_created_at"), ["created_at"], unique=False)
        batch_op.create_index(
            "ix_channel_messages_open",
            [sa.literal_column("owner_id")],
            unique=False,
            sqlite_where=sa.text("outcome IS NULL"),
            postgresql_where=sa.text("outcome IS NULL"),
        )
        batch_op.create_index(batch_op.f("ix_channel_messages_run_id"), ["run_id"], unique=False)

    op.create_table(
        "chat_bookmarks",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("system_digest", sa.String(), nullable=False),
        sa.Column("seen", sa.Integer(), nullable=True),
        sa.Column("pause_id", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_chat_bookmarks_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_chat_bookmarks")),
    )
    with op.batch_alter_table("chat_bookmarks", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_chat_bookmarks_digest"), ["digest"], unique=False)

    op.create_table(
        "pauses",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("root_id", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=True),
        sa.Column("started_by", sa.String(), nullable=False),
        sa.Column("only_for", sa.String(), nullable=True),
        sa.Column("in_inbox", sa.Boolean(), nullable=False),
        sa.Column("label", sa.String(), nullable=True),
        sa.Column("message", sa.String(), nullable=False),
        sa.Column("reason", sa.String(), nullable=False),
        sa.Column("details", sa.JSON(), nullable=False),
        sa.Column("outcome", sa.String(), nullable=True),
        sa.Column("answered_by", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("closed_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_pauses_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_pauses")),
        sa.UniqueConstraint("id", name=op.f("uq_pauses_id")),
    )
    with op.batch_alter_table("pauses", schema=None) as batch_op:
        batch_op.create_index(
            "ix_pauses_open",
            [sa.literal_column("number")],
            unique=False,
            sqlite_where=sa.text("closed_at IS NULL"),
            postgresql_where=sa.text("closed_at IS NULL"),
        )
        batch_op.create_index(batch_op.f("ix_pauses_root_id"), ["root_id"], unique=False)
        batch_op.create_index(batch_op.f("ix_pauses_run_id"), ["run_id"], unique=False)

    op.create_table(
        "run_callers",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_run_callers_agent_key")),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_run_callers_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "agent_key", name=op.f("pk_run_callers")),
    )
    op.create_table(
        "run_events",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("sequence", sa.Integer(), nullable=False),
        sa.Column("key", sa.String(), nullable=True),
        sa.Column("kind", sa.String(), nullable=False),
        sa.Column("data", sa.JSON(), nullable=False),
        sa.Column("label", sa.JSON(), nullable=True),
        sa.Column("position", sa.Integer(), nullable=True),
        sa.Column("mac", sa.String(), nullable=True),
        sa.Column("run_hash", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_run_events_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "sequence", name=op.f("pk_run_events")),
        sa.UniqueConstraint("run_id", "key", name=op.f("uq_run_events_run_id_key")),
    )
    op.create_table(
        "run_extractions",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("process_id", sa.String(), nullable=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("facts", sa.Integer(), nullable=False),
        sa.Column("problem", sa.JSON(), nullable=True),
        sa.Column("input_tokens", sa.BigInteger(), nullable=False),
        sa.Column("output_tokens", sa.BigInteger(), nullable=False),
        sa.Column("micro_dollars", sa.BigInteger(), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_run_extractions_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", name=op.f("pk_run_extractions")),
    )
    with op.batch_alter_table("run_extractions", schema=None) as batch_op:
        batch_op.create_index(
            "ix_run_extractions_queued",
            [sa.literal_column("run_id")],
            unique=False,
            sqlite_where=sa.text("finished_at IS NULL"),
            postgresql_where=sa.text("finished_at IS NULL"),
        )

    op.create_table(
        "run_steps",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("data", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_run_steps_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "key", name=op.f("pk_run_steps")),
    )
    op.create_table(
        "run_text_uses",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["hash"], ["run_texts.hash"], name=op.f("fk_run_text_uses_hash")),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_run_text_uses_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "hash", name=op.f("pk_run_text_uses")),
    )
    with op.batch_alter_table("run_text_uses", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_run_text_uses_hash"), ["hash"], unique=False)

    op.create_table(
        "tasks",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("assigned_by", sa.String(), nullable=False),
        sa.Column("assigner_key", sa.Integer(), nullable=True),
        sa.Column("depth", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("cancelled_at", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_tasks_agent_key")),
        sa.ForeignKeyConstraint(["assigner_key"], ["agents.key"], name=op.f("fk_tasks_assigner_key")),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_tasks_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_tasks")),
        sa.UniqueConstraint("id", name=op.f("uq_tasks_id")),
    )
    with op.batch_alter_table("tasks", schema=None) as batch_op:
        batch_op.create_index("ix_tasks_agent", ["agent_key", "number"], unique=False)
        batch_op.create_index("ix_tasks_assigner", ["assigner_key", "number"], unique=False)
        batch_op.create_index(
            "ix_tasks_queued",
            [sa.literal_column("agent_key")],
            unique=False,
            sqlite_where=sa.text("run_id IS NULL AND cancelled_at IS NULL"),
            postgresql_where=sa.text("run_id IS NULL AND cancelled_at IS NULL"),
        )
        batch_op.create_index(batch_op.f("ix_tasks_run_id"), ["run_id"], unique=False)

    op.create_table(
        "visitors",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("hash", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("agent_id", sa.String(), nullable=False),
        sa.Column("agent_key", sa.Integer(), nullable=False),
        sa.Column("key_id", sa.String(), nullable=True),
        sa.Column("origin", sa.String(), nullable=True),
        sa.Column("conversation_id", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["agent_key"], ["agents.key"], name=op.f("fk_visitors_agent_key")),
        sa.ForeignKeyConstraint(["key_id"], ["embed_keys.id"], name=op.f("fk_visitors_key_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_visitors")),
        sa.UniqueConstraint("hash", name=op.f("uq_visitors_hash")),
    )
    with op.batch_alter_table("visitors", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_visitors_created_at"), ["created_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_visitors_key_id"), ["key_id"], unique=False)

    op.create_table(
        "notices",
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("pause_id", sa.String(), nullable=True),
        sa.Column("channel", sa.String(), nullable=False),
        sa.Column("recipient_id", sa.String(), nullable=False),
        sa.Column("recipient", sa.String(), nullable=False),
        sa.Column("text", sa.String(), nullable=False),
        sa.Column("state", sa.String(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("cause", sa.String(), nullable=True),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("held_until", sa.DateTime(timezone=True), nullable=True),
        sa.ForeignKeyConstraint(["pause_id"], ["pauses.id"], name=op.f("fk_notices_pause_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("number", name=op.f("pk_notices")),
        sa.UniqueConstraint(
            "pause_id", "channel", "recipient_id", name=op.f("uq_notices_pause_id_channel_recipient_id")
        ),
    )
    with op.batch_alter_table("notices", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_notices_created_at"), ["created_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_notices_due_at"), ["due_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_notices_held_until"), ["held_until"], unique=False)


def downgrade() -> None:
    for table in (
        "notices",
        "visitors",
        "tasks",
        "run_text_uses",
        "run_steps",
        "run_extractions",
        "run_events",
        "run_callers",
        "pauses",
        "chat_bookmarks",
        "channel_messages",
        "verifier_tries",
        "suite_results",
        "runs",
        "memory_entries",
        "embed_keys",
        "conversation_states",
        "channel_rooms",
        "channel_replies",
        "channel_links",
        "channel_link_codes",
        "a2a_context_names",
        "user_secrets",
        "suites",
        "suite_runs",
        "spending_reservations",
        "skill_versions",
        "skill_blobs",
        "secret_versions",
        "push_subscriptions",
        "program_favourites",
        "memory_terms",
        "memory_documents",
        "mcp_tool_lists",
        "mcp_sign_ins",
        "group_members",
        "credentials",
        "conversations",
        "channel_endpoints",
        "agent_versions",
        "agent_terms",
        "agent_spending",
        "agent_shares",
        "agent_revisions",
        "agent_grants",
        "agent_files",
        "agent_duties",
        "agent_drafts",
        "users",
        "user_groups",
        "spent_tokens",
        "skills",
        "secrets",
        "secret_proposals",
        "run_texts",
        "rate_uses",
        "push_keys",
        "providers",
        "projects",
        "program_sources",
        "program_files",
        "processes",
        "presets",
        "notice_webhooks",
        "model_downloads",
        "memory_spaces",
        "mcp_servers",
        "log_heads",
        "log_anchors",
        "instance_keys",
        "idempotency_keys",
        "generations",
        "environment_profiles",
        "default_model",
        "catalog_switches",
        "audit_entries",
        "applied_documents",
        "applications",
        "agents",
        "agent_sharing",
    ):
        op.drop_table(table)
