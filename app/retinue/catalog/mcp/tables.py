"""The tables of MCP servers, their lists of tools, and sign-ins that are under way."""

from collections.abc import Callable
from datetime import datetime
from functools import partial

from sqlmodel import Field, SQLModel

from retinue.catalog.mcp.model import McpServer, secret_name
from retinue.catalog.secrets import placeholders
from retinue.core.credential_shapes import is_secret
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.db.columns import JsonColumn
from retinue.core.db.revisions import Revised


class ServerRow(Revised, table=True):
    """A saved MCP server.

    The revision counts an admin's edits: what connecting finds out, from `oauth` on, leaves it alone.
    """

    __tablename__ = "mcp_servers"

    id: str = Field(primary_key=True)
    description: str = ""
    settings: Document = Field(sa_type=JsonColumn)
    risks: dict[str, str] = Field(default_factory=dict, sa_type=JsonColumn, sa_column_kwargs={"server_default": "{}"})
    oauth: Document | None = Field(default=None, sa_type=JsonColumn)  # A grant, less its sealed parts.
    problem: str | None = None
    tool_count: int = 0
    tools_hash: str | None = None

    def secrets(self) -> tuple[str, ...]:
        names = {kind: self.settings.get(kind, ()) for kind in ("env", "headers")}
        names[placeholders.KIND] = placeholders.names_in(self.settings)
        names["oauth"] = self.oauth["sealed"] if self.oauth else ()
        return tuple(secret_name(self.id, kind, name) for kind in names for name in names[kind])

    def doubts(self) -> dict[str, Callable[[str], bool]]:
        """Return, for each unmarked secret, a test of whether its value is taken out of results."""
        names = [(kind, name) for kind in ("env", "headers") for name in self.settings.get(kind, ())]
        marked = self.settings.get("always_secret", ())
        doubts = placeholders.doubts(self.settings)
        return {secret_name(self.id, placeholders.KIND, name): doubt for name, doubt in doubts.items()} | {
            secret_name(self.id, kind, name): partial(is_secret, name) for kind, name in names if name not in marked
        }

    def server(self) -> McpServer:
        facts = self.model_dump(include={"id", "revision", "description", "problem", "tool_count", "risks"})
        facts["listed"] = self.tools_hash is not None
        return McpServer(**self.settings, **facts, signed_in=self.oauth is not None, secrets=self.secrets())

    def reusable_id(self, session: Session) -> str | None:
        return self.id


class ToolList(SQLModel, table=True):
    """A server's tools. They are kept apart from its row, which is read before every call."""

    __tablename__ = "mcp_tool_lists"

    server_id: str = Field(primary_key=True, foreign_key="mcp_servers.id", ondelete="CASCADE")
    tools: list[Document] = Field(sa_type=JsonColumn)


class SignIn(SQLModel, table=True):
    """An OAuth sign-in that is under way. The browser may come back to another process than the one that waits."""

    __tablename__ = "mcp_sign_ins"

    state_hash: str = Field(primary_key=True)
    server_id: str = Field(foreign_key="mcp_servers.id", ondelete="CASCADE")
    user_id: str
    expires_at: datetime
    sealed_answer: str | None = None
    finished: bool = False
    error: str | None = None
