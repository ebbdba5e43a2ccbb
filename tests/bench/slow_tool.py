"""An MCP server over stdio, whose one tool changes nothing and takes a second."""

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("slow")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def look_up(number: int) -> str:
    """Look up a record."""
    await anyio.sleep(1)
    return f"Record {number}"


server.run()
