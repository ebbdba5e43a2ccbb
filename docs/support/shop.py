"""A tiny shop as an MCP server. It writes its emails and refunds to files in the folder that it is given."""

import secrets
import sys
import time
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

FOLDER = Path(sys.argv[1])
CUSTOMERS = {"first@example.com": "C-1", "second@example.com": "C-2"}
ORDERS = {"C-1": {"A-1001": "A kettle, 40 euros, delivered"}, "C-2": {"A-2002": "A lamp, 65 euros, on its way"}}
CODE_SECONDS = 600

shop = MCPServer("shop")
codes: dict[str, tuple[str, float]] = {}


def note(file: str, line: str) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / file).open("a", encoding="utf-8") as output:
        print(line, file=output)


@shop.tool(annotations=ToolAnnotations(destructive_hint=False))
def send_code(email: str) -> str:
    """Email a sign-in code, if the address is a customer's."""
    if (email := email.lower()) in CUSTOMERS:
        code = f"{secrets.randbelow(10**8):08}"
        codes[email] = code, time.monotonic() + CODE_SECONDS
        note("outbox.txt", f"{email} {code}")
    return "Done."


@shop.tool(annotations=ToolAnnotations(destructive_hint=False))
def check_code(email: str, code: str) -> dict[str, object]:
    """Say whose code this is. Each is good once."""
    expected, until = codes.get(email := email.lower(), ("", 0))
    if time.monotonic() > until or not secrets.compare_digest(code.encode(), expected.encode()):
        return {"valid": False}
    del codes[email]
    return {"valid": True, "customer": {"id": CUSTOMERS[email], "email": email}}


@shop.tool(annotations=ToolAnnotations(read_only_hint=True))
def list_orders(customer_id: str) -> dict[str, str]:
    """A customer's orders, by number."""
    return ORDERS.get(customer_id, {})


@shop.tool(annotations=ToolAnnotations(destructive_hint=False))
def refund(customer_id: str, order: str) -> str:
    """Refund one of a customer's orders in full."""
    if order not in ORDERS.get(customer_id, {}):
        return "This customer has no such order."
    note("refunds.txt", f"{customer_id} {order}")
    return f"Order {order} is refunded."


if __name__ == "__main__":
    shop.run()
