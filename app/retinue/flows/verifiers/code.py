"""`mcp_code`: send a code, and ask for it until it is right.

A code is asked for only within the call that sent it, and is checked against that call's address. So nothing that
the model does later, such as changing the address, can put it to use.
"""

from datetime import datetime
from functools import partial
from itertools import count

from retinue.core import clock
from retinue.core.db import Session
from retinue.core.db.rates import use_rates
from retinue.core.problems import Code, Refused, refusal
from retinue.core.wording import counted
from retinue.flows.run_state import FlowState
from retinue.flows.verifiers.addresses import address_of
from retinue.flows.verifiers.tries import NO_ARGUMENTS, NO_TRIES_LEFT, Tries
from retinue.runtime import journal
from retinue.runtime.attempt.run_tools import RunTool, RunToolCall, ToolOutput
from retinue.runtime.pauses.pauses import SecureInput, open_pause, take_secure_input
from retinue.runtime.records import lineage
from retinue.spec.flows.verifiers import EMAIL_ARGUMENT, CodeVerifier
from retinue.spec.tool_names import catalog_name
from retinue.spec.units import length_of

_UNANSWERED = {
    "declined": "Not verified: the user skipped the code, which is now void. Ask whether the address is right.",
    "expired": "Not verified: the code has expired. Send another only if the user asks for one.",
}


def code_tool(turn: FlowState, name: str, verifier: CodeVerifier) -> RunTool:
    description = (
        f"Verify the user by email. Set {verifier.email_slot} first. This sends a new code to that address and asks "
        "the user for it in a private field, so never ask for a code yourself."
    )
    return RunTool(f"verify_{name}", description, NO_ARGUMENTS, partial(_verify, Tries(turn, name, verifier), verifier))


async def _verify(tries: Tries, verifier: CodeVerifier, call: RunToolCall) -> ToolOutput:
    attempt = tries.turn.attempt
    steps = tries.turn.attempt.steps
    expiry = f"{call.key}:expiry"
    if not (verifier.connector and verifier.email_slot and verifier.writes):
        raise refusal(Code.NOT_READY, "This verifier is not set up: it needs a connector, an email_slot and writes.")
    if (email := tries.turn.state.value_at(verifier.email_slot)) is None:
        raise refusal(Code.NOT_READY, f"This needs state.{verifier.email_slot}, which is not set.")
    if expiry not in steps:
        steps[expiry] = await attempt.write(_allow_sending, expiry, tries, verifier, email)
    if f"{call.key}:try:0" not in steps:
        await tries.call(
            f"{call.key}:send", catalog_name(verifier.connector, verifier.send_tool), {EMAIL_ARGUMENT: email}
        )
    prompt = f"If {email} is known here, a code has been sent to it."
    for number in count():
        key = f"{call.key}:try:{number}"
        if key not in steps:
            await attempt.write(
                open_pause, key, SecureInput(prompt, datetime.fromisoformat(steps[expiry]) - clock.now())
            )
            await attempt.suspend()
        if unanswered := _UNANSWERED.get(steps[key]["outcome"]):
            return ToolOutput(unanswered)
        if f"{key}:verdict" not in steps:
            await _check(tries, verifier, key, catalog_name(verifier.connector, verifier.check_tool), email)
        if success := await tries.success(f"{key}:verdict"):
            return success
        if not steps[f"{key}:left"]:
            break
        prompt = f"That code was not accepted for {email}. {counted(steps[f'{key}:left'], 'attempt')} left."
    return ToolOutput(f"Not verified. {NO_TRIES_LEFT}")


def _allow_sending(
    session: Session, claim: journal.Claim, key: str, tries: Tries, verifier: CodeVerifier, email: str
) -> str:
    """Count a code against the limits on sending, and return when it expires, which is also stored as the step."""
    expiry = (clock.now() + length_of(verifier.code_ttl)).isoformat()
    journal.store_step(session, claim, key, expiry)
    tries.require_one(session)
    root = lineage(session, claim.run_id)[0]
    limits = verifier.send_limits
    script = tries.turn.attempt.extra_inputs.script
    # A test that sends nothing must not use up an address's codes, nor fail because it ran a minute ago.
    scope = root.conversation_id if script and not script.real_effects else verifier.connector
    rates = {
        f"session {root.conversation_id} {verifier.connector}": limits.session,
        f"email {scope} {email.lower()}": limits.email,
    }
    if address := address_of(session, root.id):
        rates[f"ip {scope} {address}"] = limits.ip
    try:
        use_rates(session, {session.database.keyring.digest(name): rate for name, rate in rates.items()})
    except Refused:
        raise refusal(Code.LIMIT_EXCEEDED, "No code was sent, because too many have been lately. Try later.") from None
    return expiry


async def _check(tries: Tries, verifier: CodeVerifier, key: str, tool: str, email: str) -> None:
    attempt = tries.turn.attempt
    left = f"{key}:left"
    inputs = {EMAIL_ARGUMENT: email}

    def take(session: Session, claim: journal.Claim) -> tuple[str | None, int]:
        return take_secure_input(session, claim, key), tries.use_one(session, claim, left)

    code = result = None  # A replay that finds the code taken has lost it, and the try with it.
    if left not in attempt.steps:
        code, attempt.steps[left] = await attempt.write(take)
    if code:
        try:
            result = await tries.call(f"{key}:check", tool, inputs | {verifier.input: code})
        except Refused as refused:
            if refused.problems[0].path != verifier.input:  # A code that the tool's schema refuses is a wrong one.
                raise
    await tries.judge(f"{key}:verdict", result, inputs, code)
