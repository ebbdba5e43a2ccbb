"""What publishing asks of a flow, as far as the config alone can tell. None of it stops a save."""

from collections.abc import Iterator

from retinue.core.data.paths import Path, format_path
from retinue.core.data.validation import Fault
from retinue.core.problems import Code, Problem
from retinue.spec.calls import state_path
from retinue.spec.config import AgentConfig
from retinue.spec.flows.conditions import AllOf, Condition, Leaf, Not, parts_of
from retinue.spec.flows.names import LLM
from retinue.spec.flows.routes import AUTH_FIELDS, RemoteTarget
from retinue.spec.flows.slots import Slot
from retinue.spec.flows.unset_slots import undecided_gates
from retinue.spec.flows.verifiers import CodeVerifier, JwtAlgorithm, LookupVerifier, Verifier

Writers = frozenset[str | None]  # None stands for a slot that is not set.


def publish_problems(config: AgentConfig) -> list[Problem]:
    return [*incomplete_parts(config), *untrusted_binds(config), *undecided_gates(config)]


def _problems(faults: Iterator[Fault]) -> list[Problem]:
    return [Problem(Code.NOT_READY, message, format_path(path)) for path, message in faults]


def possible_writers(condition: Condition | None, name: str, slot: Slot, verdict: bool = True) -> Writers:
    """Who may have written the slot, given that the condition came out so. It may name too many, never too few."""
    anyone: Writers = frozenset([None, *slot.set_by])
    if condition is None:
        return anyone
    if isinstance(condition, Not):
        return possible_writers(condition.not_, name, slot, not verdict)
    if not isinstance(condition, Leaf):
        parts = [possible_writers(part, name, slot, verdict) for part in parts_of(condition)]
        return anyone.intersection(*parts) if isinstance(condition, AllOf) == verdict else frozenset().union(*parts)
    if condition.slot != name:
        return anyone
    passing = anyone & {None} if condition.set is False else anyone - {None}
    if condition.provenance:
        passing &= {condition.provenance}
    if verdict:
        return passing
    can_fail_anyway = condition.has_eq or condition.in_ is not None or condition.max_age
    return anyone if can_fail_anyway else anyone - passing


def untrusted_binds(config: AgentConfig) -> list[Problem]:
    return _problems(_untrusted_binds(config))


def _untrusted_binds(config: AgentConfig) -> Iterator[Fault]:
    for route_name, route in sorted(config.routes.items()):
        for argument, bind in sorted(route.bind.items()):
            if path := state_path(bind):
                name = path.partition(".")[0]
                slot = config.state[name]
                if doubts := possible_writers(route.when, name, slot) & {None, LLM}:
                    yield ("routes", route_name, "bind", argument), _doubt(name, slot, doubts)
    # No gate stands before the agent's own tools. A call is refused while its slot is unset, so only the writer counts.
    for tool, resource in sorted(config.tools.resources.items()):
        for argument, bind in sorted(resource.bind.items()):
            if (path := state_path(bind)) and LLM in config.state[name := path.partition(".")[0]].set_by:
                message = f'The model may write "{name}", so it could choose this argument. Take llm out of its set_by.'
                yield ("tools", "resources", tool, "bind", argument), message


def _doubt(name: str, slot: Slot, doubts: Writers) -> str:
    cases = " or ".join(words for case, words in ((None, "not set"), (LLM, "written by the model")) if case in doubts)
    trusted = " or ".join(writer for writer in slot.set_by if writer != LLM)
    fix = f"Require the provenance {trusted} on every path." if trusted else "Let the host or a verifier write it."
    return f'The gate can open while "{name}" is {cases}. {fix}'


def incomplete_parts(config: AgentConfig) -> list[Problem]:
    return _problems(_incomplete_parts(config))


def _incomplete_parts(config: AgentConfig) -> Iterator[Fault]:
    if config.scope.strict and not config.scope.topics:
        yield ("scope", "topics"), "A strict scope needs at least one topic."
    for name, verifier in sorted(config.verifiers.items()):
        yield from ((("verifiers", name, field), "The verifier needs this.") for field in missing_fields(verifier))
    for name, route in sorted(config.routes.items()):
        if route.a2a:
            yield from _incomplete_remote(route.a2a, ("routes", name, "a2a"))


def missing_fields(verifier: Verifier) -> list[str]:
    """A verifier can run only when there are none."""
    if isinstance(verifier, CodeVerifier):
        needed = ["connector", "email_slot", "writes"]
    elif isinstance(verifier, LookupVerifier):
        needed = ["tool", "inputs", "writes"]
    else:
        needed = ["algorithm", "issuer", "audience", "claims"]
        if verifier.algorithm is JwtAlgorithm.HS256:
            needed.append("secret")
        elif verifier.algorithm and not verifier.jwks_url:
            needed.append("public_key")
    return [field for field in needed if not getattr(verifier, field)]


def _incomplete_remote(target: RemoteTarget, path: Path) -> Iterator[Fault]:
    if target.finish.schema_ is None:
        yield (*path, "finish", "schema"), "A remote agent needs the schema of its result."
    if auth := target.auth:
        for field in ("token", "client_id", "client_secret"):
            if auth.kind in AUTH_FIELDS[field] and not getattr(auth, field):
                yield (*path, "auth", field), f"{auth.kind} needs this."
