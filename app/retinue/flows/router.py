"""Choosing the route that a request takes. The model asks for a request to be routed, and never names the route."""

from retinue.core import clock
from retinue.core.problems import Code, refusal
from retinue.flows.gates import gate_states
from retinue.flows.judging import classify
from retinue.flows.run_state import FlowState
from retinue.runtime.events import GatesEvaluated, GateState, RouteTaken
from retinue.spec.flows.filling import fill, resolve_binds
from retinue.spec.flows.sections import RouterKind

_TAKEN = ":route"
_NO_TASK = "A request has been routed to you. Do your part."


async def evaluate(turn: FlowState, key: str, call_id: str | None) -> list[GateState]:
    """Return the state of the gates: as it is now, or as an earlier attempt found it."""
    if key not in turn.attempt.steps:
        event = GatesEvaluated(call_id=call_id, gates=gate_states(turn.config, turn.state, clock.now()))
        await turn.attempt.note(key, event, event.model_dump(mode="json"))
    return GatesEvaluated.model_validate(turn.attempt.steps[key]).gates


async def take_route(turn: FlowState, key: str, question: str | None) -> RouteTaken:
    """Choose a route for the request, and record the choice.

    With a `question`, only a route to a person will do. A refusal holds no value that the model didn't write.
    """
    attempt = turn.attempt
    if key + _TAKEN not in attempt.steps:
        name, by_classifier = await _choose(turn, key, question)
        route = turn.config.routes[name]
        task = fill(route.task, turn.state).strip()
        if route.human:
            task = "\n\n".join(filter(None, [task, question])) or attempt.run.content.with_file_names
        taken = RouteTaken(
            call_id=key,
            route=name,
            target=route.kind,
            by_classifier=by_classifier,
            task=task or route.description.strip() or _NO_TASK,
            inputs=resolve_binds(route.bind, turn.state, attempt.extra_inputs.routed or {}),
        )
        earlier = (RouteTaken.model_validate(step) for at, step in attempt.steps.items() if at.endswith(_TAKEN))
        if any((it.route, it.task, it.inputs) == (name, taken.task, taken.inputs) for it in earlier):
            raise refusal(Code.CONFLICT, "The same request has already been sent in this turn. Answer the user.")
        await attempt.note(key + _TAKEN, taken, taken.model_dump(mode="json"))
    return RouteTaken.model_validate(attempt.steps[key + _TAKEN])


async def _choose(turn: FlowState, key: str, question: str | None) -> tuple[str, bool]:
    names = await _open_routes(turn, f"{key}:gates", key, question)
    if turn.config.router.kind is RouterKind.RULES or len(names) == 1:
        return names[0], False
    name = await classify(turn, key, names, question)
    # A gate with a `max_age` may have closed while the classifier thought.
    if name is None or name not in await _open_routes(turn, f"{key}:recheck", key, question):
        raise refusal(Code.UNAVAILABLE, "The request was not sent: the router chose no open route.")
    return name, True


async def _open_routes(turn: FlowState, key: str, call_id: str, question: str | None) -> list[str]:
    routes = turn.config.routes
    found = [gate for gate in await evaluate(turn, key, call_id) if question is None or routes[gate.route].human]
    if names := [gate.route for gate in found if gate.open]:
        return names
    reasons = (f"- {gate.route}: {'; '.join(gate.unmet)}" for gate in found)
    raise refusal(Code.FORBIDDEN, "\n".join(["The request was not sent: no route is open. Each needs:", *reasons]))
