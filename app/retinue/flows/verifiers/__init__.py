"""The ways in which a run finds out who its visitor is. The model asks for one, and code decides."""

from retinue.flows.run_state import FlowState
from retinue.flows.verifiers.code import code_tool
from retinue.flows.verifiers.lookup import lookup_tool
from retinue.runtime.attempt.run_tools import RunTool
from retinue.spec.flows.verifiers import CodeVerifier, JwtVerifier


def verifier_tools(turn: FlowState) -> list[RunTool]:
    return [
        code_tool(turn, name, verifier) if isinstance(verifier, CodeVerifier) else lookup_tool(turn, name, verifier)
        for name, verifier in turn.config.verifiers.items()
        if not isinstance(verifier, JwtVerifier)
    ]
