"""A careless MCP server for verifiers: it tells known addresses from unknown ones, and echoes what it is given."""

import json
import sys
import time
from pathlib import Path

from mcp import types
from mcp.server.mcpserver import MCPServer

FOLDER = Path(sys.argv[1])
desk = MCPServer("desk")


def note(tool, *arguments):
    with (FOLDER / "calls.jsonl").open("a") as file:
        file.write(json.dumps([tool, *arguments]) + "\n")


def result(text, **fields):
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)], **fields)


@desk.tool()
def send_code(email: str) -> types.CallToolResult:
    note("send", email)
    return result("MARK-sent") if email.startswith("known") else result("MARK-stranger", is_error=True)


@desk.tool()
def check_code(email: str, code: str) -> types.CallToolResult:
    """The right code is RIGHT-, and then anything. Its verdict is only in the structured content."""
    note("check", email, code)
    print("Checking", code, file=sys.stderr)
    while (FOLDER / "stall").exists():
        time.sleep(0.02)
    if not email.startswith("known"):
        return result(f"MARK-stranger gave {code}", is_error=True)
    verdict = {"valid": code.startswith("RIGHT-"), "customer": {"id": "C-1", "proof": f"by {code.lower()}"}}
    return result(f"MARK-checked {code}", structured_content=verdict)


@desk.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def match(order: str, postcode: str, shop: str) -> types.CallToolResult:
    """Its verdict is only in the text."""
    note("match", order, postcode, shop)
    if order != "A-1":
        return result("MARK-no-order", is_error=True)
    return result(json.dumps({"valid": postcode == "N1", "why": "MARK-order-exists", "customer": {"id": "C-7"}}))


desk.run()
