"""Recognising IP addresses, and grouping a visitor's addresses into one network."""

from ipaddress import IPv6Address, ip_address, ip_network

from retinue.core.problems import Code, refusal


def is_address(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True


def network_of(text: str) -> str:
    try:
        address = ip_address(text.strip())
    except ValueError:
        raise refusal(Code.INVALID, "This is not an IP address.", "visitor_ip") from None
    if isinstance(address, IPv6Address):
        # One subscriber has a whole /64.
        return str(address.ipv4_mapped or ip_network((int(address), 64), strict=False))
    return str(address)
