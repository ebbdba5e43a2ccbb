from typing import Any

from sqlmodel import col, select

from retinue.catalog.entries import Risk, ServerEntry, Tool
from retinue.catalog.mcp.model import OTHERS, own_name
from retinue.catalog.mcp.tables import ServerRow, ToolList
from retinue.core.canonical import Document
from retinue.core.db import Session


def server_entries(session: Session) -> list[ServerEntry]:
    return [
        ServerEntry(
            name=row.id,
            description=row.description,
            revision=row.revision,
            incarnation=row.incarnation,
            tools=_tools(session, row),
            problem=row.problem,
            secrets=row.secrets(),
        )
        for row in session.exec(select(ServerRow).order_by(col(ServerRow.id)))
    ]


def _tools(session: Session, row: ServerRow) -> tuple[Tool, ...]:
    """Kept under their hash, so that a change elsewhere in the catalog doesn't load every list again."""
    caches: dict[Any, Any] = session.database.caches
    key = (ToolList, row.id)
    if key not in caches or caches[key][0] != (row.tools_hash, row.risks):
        query = select(ServerRow.tools_hash, ToolList.tools).join(ToolList).where(ServerRow.id == row.id)
        digest, stored = session.exec(query).first() or (None, [])
        caches[key] = (digest, row.risks), tuple(_tool(row, tool) for tool in stored)
    tools: tuple[Tool, ...] = caches[key][1]
    return tools


def _tool(row: ServerRow, stored: Document) -> Tool:
    # In a list that 0.1.0 read, "write" also stands for a tool of which the server said nothing.
    is_stated = stored.get("classified", stored["risk"] != Risk.WRITE)
    chosen = row.risks.get(own_name(row.id, stored["name"])) or (None if is_stated else row.risks.get(OTHERS))
    return Tool(
        name=stored["name"],
        description=stored["description"],
        parameters=stored["parameters"],
        risk=Risk(chosen or stored["risk"]),
        classified=bool(is_stated or chosen),
        classified_by_admin=bool(chosen),
        source="mcp",
        category=row.id,
        server=row.id,
    )
