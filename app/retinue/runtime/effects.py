"""What a run that ended early has changed, so that no model repeats it for want of knowing."""

import json
from collections.abc import Iterator, Sequence

from sqlmodel import col, select

from retinue.catalog.current import current_catalog
from retinue.catalog.entries import Risk
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.resolver.acting_tools import ACTING_TOOLS
from retinue.runtime import events
from retinue.runtime.records import events_after, events_of, run_by_id, with_descendants
from retinue.runtime.snapshots import offers_of, snapshots_of
from retinue.runtime.tables import Event, Run, Step

UNKNOWN = "The run ended during this call, so it is not known whether it took effect."
_UNFINISHED = "The run ended before this call did."
_LISTED = 50
SHOWN_OF_ARGUMENTS = 1_000


def visible_arguments(call: Document) -> Document:
    """Return the arguments of a `tool_call` event without the bound ones, which no model sees."""
    return {name: value for name, value in call["arguments"].items() if name not in call["bound"]}


def done_in(session: Session, runs: Sequence[Run]) -> str:
    """Tell a model of the writing calls that these runs, and those below them, have made. Empty if there are none."""
    lines = [f"{name} with {arguments} ({outcome})" for name, arguments, outcome in _writes_below(session, runs)]
    if len(lines) > _LISTED:
        lines[_LISTED:] = [f"and {len(lines) - _LISTED:,} more"]
    return f"Before it ended it made these calls, which are not to be repeated: {'; '.join(lines)}." if lines else ""


def tools_that_wrote(session: Session, runs: Sequence[Run]) -> str:
    """List the same calls without their arguments, for someone who may not see those. Empty if there are none."""
    return ", ".join(dict.fromkeys(f"{name} ({outcome})" for name, _, outcome in _writes_below(session, runs)))


def may_have_written(session: Session, run: Run) -> bool:
    """Tell whether a run that has ended may have changed something. An adapter needn't say what it does."""
    started = [each for each in with_descendants(session, [run]) if each.started_at]
    has_adapter = any(snapshot.model_if_any is None for snapshot in snapshots_of(session, started))
    return has_adapter or bool(done_in(session, [run]))


def done_for_call(session: Session, run_id: str, call_id: str) -> str:
    """Do as `done_in` does, for the children that one call of a run began."""
    return done_in(session, _children(session, events_after(session, run_id), call_id))


def loose_ends(session: Session, run_id: str) -> list[events.ToolResult]:
    """Return a result for each call that the run's end cuts short, if the call may have changed something.

    Ask once the run's children have ended, and while it still has its steps.
    """
    stored = events_after(session, run_id)
    answered = {event.data["call_id"] for event in stored if event.kind == events.ToolResult.kind}
    results = []
    for call in (event.data for event in stored if event.kind == events.ToolCall.kind):
        key = call["call_id"]
        if key in answered or call.get("by_verifier"):
            continue
        starts = select(Step.key).where(Step.run_id == run_id, col(Step.key).in_([f"{key}:start:0", f"{key}:sent:0"]))
        has_begun = session.exec(starts).first() is not None
        done = done_in(session, _children(session, stored, key))
        if has_begun or done:
            text = f"{UNKNOWN if has_begun else _UNFINISHED} {done}".strip()
            results.append(events.ToolResult(call_id=key, name=call["name"], text=text, is_error=True, refused=False))
    return results


def _children(session: Session, stored: list[Event], call_id: str) -> list[Run]:
    begun = (event.data for event in stored if event.kind == events.Delegated.kind)
    return [run_by_id(session, child["run_id"]) for child in begun if child["call_id"] == call_id]


def _writes_below(session: Session, runs: Sequence[Run]) -> Iterator[tuple[str, str, str]]:
    """Yield the tool, the arguments and the outcome of each writing call of these runs and of those below them."""
    runs = with_descendants(session, runs)
    for run, stored in zip(runs, events_of(session, runs), strict=True):
        yield from _writes(session, run, stored)


def _writes(session: Session, run: Run, stored: list[Event]) -> Iterator[tuple[str, str, str]]:
    """Yield the tool, the arguments and the outcome of each writing call of one run.

    The results stay out: they were for the model that made the calls, and not for the one above it.
    """
    calls = {event.data["call_id"]: event.data for event in stored if event.kind == events.ToolCall.kind}
    if not calls:
        return
    tools = current_catalog(session).tools
    (offer,) = offers_of(session, [run])
    for result in (event.data for event in stored if event.kind == events.ToolResult.kind):
        call = calls.get(result["call_id"])
        if call is None or result["refused"] or call.get("by_verifier"):
            continue
        name = call["name"]
        tool = ACTING_TOOLS.get(name) or tools.get(name)
        # A tool that has been removed since may have written. The run's own, such as `finish`, are in no offer.
        if tool.risk is not Risk.READ if tool else name in offer.tools:
            arguments = json.dumps(visible_arguments(call), ensure_ascii=False)[:SHOWN_OF_ARGUMENTS]
            yield name, arguments, "may have taken effect" if result["is_error"] else "succeeded"
