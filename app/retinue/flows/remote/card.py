"""A remote agent's card, of protocol 1.0 or 0.3."""

import json
from contextlib import suppress

from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard
from google.protobuf.json_format import ParseError

from retinue.core.data.canonical import Json
from retinue.core.net import outbound
from retinue.core.problems import Code, Refused, refusal
from retinue.core.settings import Settings

BINDINGS = ["JSONRPC", "HTTP+JSON"]


async def fetch_card(settings: Settings, card_url: str) -> AgentCard:
    """With only those of its endpoints that share its origin. No credential is sent for it."""
    answer = await outbound.fetch(settings, card_url, headers={"Accept": "application/json"})
    if answer.status != 200:
        raise refusal(Code.UNAVAILABLE, f"The remote agent's card answered with status {answer.status}.")
    try:
        card = parse_agent_card(_with_client_credentials(json.loads(answer.body)))
    except (ValueError, RecursionError, ParseError):
        message = "The card_url does not hold an agent card. One is usually at /.well-known/agent-card.json."
        raise refusal(Code.UNAVAILABLE, message) from None
    offered = [interface for interface in card.supported_interfaces if interface.protocol_binding in BINDINGS]
    if not offered:
        raise refusal(Code.UNAVAILABLE, f"The remote agent's card has no {' or '.join(BINDINGS)} endpoint.")
    home = _origin(card_url)
    usable = [interface for interface in offered if _origin(interface.url) == home]
    if not usable:
        message = f"The remote agent's endpoint must share its card's origin, {home}. It is {offered[0].url}."
        raise refusal(Code.FORBIDDEN, message)
    card.ClearField("supported_interfaces")
    card.supported_interfaces.extend(usable)
    return card


def _origin(address: str) -> str | None:
    try:
        return outbound.origin(outbound.parse_url(address))
    except Refused:
        return None


def _with_client_credentials(card: Json) -> Json:
    """A 0.3 scheme may list several OAuth flows, of which the SDK would keep the one for browsers."""
    with suppress(AttributeError, TypeError):
        for scheme in card.get("securitySchemes", {}).values():
            if flow := scheme.get("flows", {}).get("clientCredentials"):
                scheme["flows"] = {"clientCredentials": flow}
    return card
