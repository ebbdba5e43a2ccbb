from sqlmodel import col, select

from retinue.catalog.entries import Risk, ServerEntry, Tool
from retinue.catalog.mcp.tables import ServerRow, ToolList
from retinue.core.canonical import Document
from retinue.core.db import Session


def server_entries(session: Session) -> list[ServerEntry]:
    lists = dict(session.exec(select(ToolList.server_id, ToolList.tools)).all())
    return [
        ServerEntry(
            name=row.id,
            description=row.description,
            revision=row.revision,
            tools=tuple(_tool(row.id, stored) for stored in lists.get(row.id, ())),
            problem=row.problem,
            secrets=row.secrets(),
        )
        for row in session.exec(select(ServerRow).order_by(col(ServerRow.id)))
    ]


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
