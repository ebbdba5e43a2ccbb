"""What the tools of a turn's sub-agents have returned, for the output filter."""

from collections.abc import Iterator

from retinue.core.db import Session
from retinue.runtime.events import ToolCall, ToolResult
from retinue.runtime.records import children_of, events_of, with_descendants
from retinue.runtime.staff_answers import staff_answers
from retinue.runtime.tables import Event, Run
from retinue.spec.flows.output_filter import Trusted

FORWARD = "forward_request"


def results_below(session: Session, run: Run) -> list[Trusted]:
    below = with_descendants(session, children_of(session, [run])[0])
    results = [found for events in events_of(session, below) for found in _results(events)]
    # A sub-agent that failed after staff had answered has no result with their words.
    return [*results, *map(Trusted, staff_answers(session, run.id))]


def _results(events: list[Event]) -> Iterator[Trusted]:
    arguments = {event.data["call_id"]: event.data["arguments"] for event in events if event.kind == ToolCall.kind}
    for result in (event.data for event in events if event.kind == ToolResult.kind):
        # A route's result may echo its task, which is not among the call's arguments.
        if not result["is_error"] and result["name"] != FORWARD:
            yield Trusted(result["text"], arguments[result["call_id"]])
