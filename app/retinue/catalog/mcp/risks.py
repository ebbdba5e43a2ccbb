"""Holds the risks that an admin has stated against a server's list of tools, which may not match them."""

from collections.abc import Collection, Mapping, Sequence

from retinue.catalog.entries import Risk
from retinue.catalog.mcp.model import OTHERS, own_name
from retinue.core.data.canonical import Document
from retinue.core.data.validation import did_you_mean


def stated_by_server(stored: Document) -> Risk | None:
    # In a list that 0.1.0 read, "write" also stands for a tool of which the server said nothing.
    return Risk(stored["risk"]) if stored.get("classified", stored["risk"] != Risk.WRITE) else None


def unmatched(risks: Mapping[str, str], listed: Collection[str]) -> list[str]:
    """Return the names that have a risk and are no listed tool's own name."""
    return sorted(name for name in risks if name != OTHERS and name not in listed)


def holding_back_others(risks: Mapping[str, str], listed: Collection[str]) -> list[str]:
    """Return the unmatched names with a higher risk than "*". Any tool that "*" would cover may be the one meant."""
    if OTHERS not in risks:
        return []
    return [name for name in unmatched(risks, listed) if _is_higher(risks[name], risks[OTHERS])]


def unmatched_messages(server_id: str, risks: Mapping[str, str], listed: Collection[str]) -> dict[str, str]:
    """Say for each unmatched name what is wrong, and what follows from it."""
    holding = holding_back_others(risks, listed)
    return {
        name: f'"{server_id}" has a risk for "{name}", but no such tool.{did_you_mean(name, listed)}'
        + (f' Until that is corrected, "{OTHERS}" covers no tool.' if name in holding else "")
        for name in unmatched(risks, listed)
    }


def overtaken(server_id: str, risks: Mapping[str, str], old: Sequence[Document], new: Sequence[Document]) -> list[str]:
    """Return the tools whose risk the server has just raised above an admin's, who therefore judged another tool."""
    before = {tool["name"]: stated_by_server(tool) for tool in old}
    names = []
    for tool in new:
        name = own_name(server_id, tool["name"])
        stated = stated_by_server(tool)
        if stated and name in risks and tool["name"] in before:
            is_raised = _is_higher(stated, before[tool["name"]] or Risk.READ)
            if is_raised and _is_higher(stated, risks[name]):
                names.append(name)
    return names


def _is_higher(risk: str, other: str) -> bool:
    order = list(Risk)
    return order.index(Risk(risk)) > order.index(Risk(other))
