"""What a flow needs from the installation."""

from retinue.spec.config import AgentConfig
from retinue.spec.flows.references import ReferenceKind, references


def verifiers_tools(config: AgentConfig) -> frozenset[str]:
    """No model may call these: it could guess without the verifier's limits."""
    return (
        frozenset(found.name for found in references(config, ReferenceKind.TOOL)) if config.verifiers else frozenset()
    )
