"""The kinds of document."""

from retinue.documents.kinds.agent import AGENT
from retinue.documents.kinds.base import Kind
from retinue.documents.kinds.defined import PRESET, EnvironmentProfileKind, ProjectKind
from retinue.documents.kinds.mcp_server import McpServerKind
from retinue.documents.kinds.memory_space import MemorySpaceKind
from retinue.documents.kinds.program import ProgramKind
from retinue.documents.kinds.provider import ProviderKind
from retinue.documents.kinds.secret import SecretKind
from retinue.documents.kinds.skill import SKILL

__all__ = ["AGENT", "KINDS", "PRESET", "SKILL"]

# In the order in which they are applied: what is named comes before what names it.
KINDS: dict[str, Kind] = {
    kind.name: kind
    for kind in (
        SecretKind(),
        ProviderKind(),
        ProgramKind(),
        McpServerKind(),
        SKILL,
        PRESET,
        MemorySpaceKind(),
        EnvironmentProfileKind(),
        ProjectKind(),
        AGENT,
    )
}
