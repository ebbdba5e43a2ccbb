"""`lookup`: a tool says whether details belong together."""

from functools import partial

from retinue.core.db import Session
from retinue.core.db.rates import use_rates
from retinue.core.problems import Code, refusal
from retinue.core.wording import counted
from retinue.flows.run_state import FlowState
from retinue.flows.verifiers.addresses import address_of
from retinue.flows.verifiers.tries import NO_ARGUMENTS, NO_TRIES_LEFT, Tries
from retinue.runtime import journal
from retinue.runtime.attempt.run_tools import RunTool, RunToolCall, ToolOutput
from retinue.runtime.records import lineage
from retinue.spec.calls import state_path
from retinue.spec.flows.filling import resolve_binds
from retinue.spec.flows.verifiers import LookupVerifier

_TOO_MANY = "Not checked, because there have been too many tries lately. Try later."


def lookup_tool(turn: FlowState, name: str, verifier: LookupVerifier) -> RunTool:
    slots = ", ".join(filter(None, map(state_path, verifier.inputs.values())))
    description = "Check the user's details against the records." + (f" Set these first: {slots}." if slots else "")
    return RunTool(f"verify_{name}", description, NO_ARGUMENTS, partial(_verify, Tries(turn, name, verifier), verifier))


async def _verify(tries: Tries, verifier: LookupVerifier, call: RunToolCall) -> ToolOutput:
    attempt = tries.turn.attempt
    left = f"{call.key}:left"
    verdict = f"{call.key}:verdict"
    if not (verifier.tool and verifier.inputs and verifier.writes):
        raise refusal(Code.NOT_READY, "This verifier is not set up: it needs a tool, inputs and writes.")
    inputs = resolve_binds(verifier.inputs, tries.turn.state, {})
    if left not in attempt.steps:
        attempt.steps[left] = await attempt.write(_use_try, left, tries, verifier)
    if verdict not in attempt.steps:
        await tries.judge(verdict, await tries.call(f"{call.key}:check", verifier.tool, inputs), inputs)
    more = f"{counted(attempt.steps[left], 'attempt')} left." if attempt.steps[left] else NO_TRIES_LEFT
    return await tries.success(verdict) or ToolOutput(f"Not verified: no record has these details. {more}")


def _use_try(session: Session, claim: journal.Claim, key: str, tries: Tries, verifier: LookupVerifier) -> int:
    """Use up one try, and return how many are left.

    A new conversation gives new tries, so they are counted by the visitor's IP address too.
    """
    left = tries.use_one(session, claim, key)
    if address := address_of(session, lineage(session, claim.run_id)[0].id):
        counter = session.database.keyring.digest(f"lookup {verifier.tool} {address}")
        use_rates(session, {counter: verifier.ip_limit}, _TOO_MANY)
    return left
