"""Checking the address of a provider or an MCP server."""

from retinue.core.net.outbound import parse_url
from retinue.core.problems import Refused


def service_address(text: str) -> str:
    """Validates a provider's or a server's address. It is kept as it was typed, since it may hold placeholders."""
    try:
        url = parse_url(text)
    except Refused as refused:
        raise ValueError(str(refused)) from None
    if url.fragment:
        raise ValueError("Leave the fragment, from # on, out of the address.")
    return text.strip()
