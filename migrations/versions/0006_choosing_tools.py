"""Admins classify MCP tools, a preset's limits outlast it, and `mcp.allowed` takes the names of tools."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("mcp_servers", sa.Column("risks", sa.JSON(), nullable=False, server_default="{}"))
    op.create_table(
        "preset_limits",
        sa.Column("preset_id", sa.String(), nullable=False),
        sa.Column("servers", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("preset_id", name=op.f("pk_preset_limits")),
    )
    _deny_new_tools("agents", "key")
    _deny_new_tools("agent_revisions", "agent_key", "number")


def _deny_new_tools(name: str, *keys: str) -> None:
    """A tool's name in `mcp.allowed` gave nothing. Where it would give something from here on, it is denied."""
    table = sa.table(name, sa.column("document", sa.JSON()), *map(sa.column, keys))
    connection = op.get_bind()
    text = sa.cast(table.c.document["mcp"]["allowed"], sa.Text)
    for row in connection.execute(sa.select(table).where(text.contains("__", autoescape=True))).all():
        if gained := _gained(row.document):
            tools = row.document.get("tools", {})
            denied = list(dict.fromkeys([*tools.get("disabled", ()), *gained]))
            document = row.document | {"tools": tools | {"disabled": denied}}
            same_row = (table.c[key] == getattr(row, key) for key in keys)
            connection.execute(table.update().where(*same_row).values(document=document))


def _gained(document: dict[str, Any]) -> list[str]:
    mode = document["mcp"].get("mode", "all")
    allowed = document["mcp"]["allowed"]
    tools = document.get("tools", {})
    may_be_narrowed = tools.get("mode") == "selected" and tools.get("presets")

    def had(tool: str) -> bool:
        has_server = mode == "all" or tool.partition("__")[0] in allowed
        return has_server and (not may_be_narrowed or tool in tools.get("allowed", ()))

    return [] if mode == "none" else [name for name in allowed if "__" in name and not had(name)]


def downgrade() -> None:
    op.drop_table("preset_limits")
    op.drop_column("mcp_servers", "risks")
