"""What a flow names outside itself. A save doesn't look these up; readiness and publishing do."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from retinue.core.data.paths import Path
from retinue.spec.config import AgentConfig
from retinue.spec.environment import SecretRef
from retinue.spec.flows.credentials import credentials
from retinue.spec.flows.verifiers import CodeVerifier, LookupVerifier
from retinue.spec.tool_names import catalog_name


class ReferenceKind(StrEnum):
    AGENT = "agent"
    MODEL = "model"
    MCP_SERVER = "mcp_server"
    TOOL = "tool"
    SECRET = "secret"


@dataclass(frozen=True)
class Reference:
    kind: ReferenceKind
    name: str  # A model is `provider:id`, and an MCP tool `server__tool`.
    path: Path
    version: int | None = None  # Of a secret.


def references(config: AgentConfig, kind: ReferenceKind | None = None) -> list[Reference]:
    return [reference for reference in _references(config) if kind in (None, reference.kind)]


def _references(config: AgentConfig) -> Iterator[Reference]:
    if config.scope.classifier_model:
        yield Reference(ReferenceKind.MODEL, str(config.scope.classifier_model), ("scope", "classifier_model"))
    if config.router.model:
        yield Reference(ReferenceKind.MODEL, str(config.router.model), ("router", "model"))
    for name, verifier in sorted(config.verifiers.items()):
        if isinstance(verifier, LookupVerifier) and verifier.tool:
            yield Reference(ReferenceKind.TOOL, verifier.tool, ("verifiers", name, "tool"))
        elif isinstance(verifier, CodeVerifier) and verifier.connector:
            yield Reference(ReferenceKind.MCP_SERVER, verifier.connector, ("verifiers", name, "connector"))
            for field in ("send_tool", "check_tool"):
                tool = catalog_name(verifier.connector, getattr(verifier, field))
                yield Reference(ReferenceKind.TOOL, tool, ("verifiers", name, field))
    for name, route in sorted(config.routes.items()):
        if route.agent:
            yield Reference(ReferenceKind.AGENT, route.agent, ("routes", name, "agent"))
        if route.loop:
            yield Reference(ReferenceKind.AGENT, route.loop.worker, ("routes", name, "loop", "worker"))
            yield Reference(ReferenceKind.AGENT, route.loop.critic, ("routes", name, "loop", "critic"))
    for credential in credentials(config):
        if isinstance(credential.value, SecretRef):
            yield Reference(ReferenceKind.SECRET, credential.value.secret, credential.path, credential.value.version)
