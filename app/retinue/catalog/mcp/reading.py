from sqlmodel import col, select

from retinue.catalog.entries import Risk, ServerEntry, Tool
from retinue.catalog.mcp.tables import ServerRow, ToolList
from retinue.core.canonical import Document
from retinue.core.db import Session


def server_entries(session: Session) -> list[ServerEntry]:
    return [
        ServerEntry(
            name=row.id,
            description=row.description,
            revision=row.revision,
            tools=_tools(session, row),
            problem=row.problem,
            secrets=row.secrets(),
        )
        for row in session.exec(select(ServerRow).order_by(col(ServerRow.id)))
    ]


def _tools(session: Session, row: ServerRow) -> tuple[Tool, ...]:
    """Kept under their hash, so that a change elsewhere in the catalog doesn't load every list again."""
    caches, key = session.database.caches, (ToolList, row.id)
    if key not in caches or caches[key][0] != row.tools_hash:
        query = select(ServerRow.tools_hash, ToolList.tools).join(ToolList).where(ServerRow.id == row.id)
        digest, stored = session.exec(query).first() or (None, [])
        caches[key] = digest, tuple(_tool(row.id, tool) for tool in stored)
    tools: tuple[Tool, ...] = caches[key][1]
    return tools


def _tool(server: str, stored: Document) -> Tool:
    return Tool(
        name=stored["name"],
        description=stored["description"],
        parameters=stored["parameters"],
        risk=Risk(stored["risk"]),
        source="mcp",
        category=server,
        server=server,
    )
