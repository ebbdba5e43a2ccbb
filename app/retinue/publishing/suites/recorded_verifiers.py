"""What a verifier's tool said is never stored. A recorded case gets results that lead to the same writes."""

from collections.abc import Iterator, Mapping, Sequence

from retinue.core.data.canonical import Document
from retinue.publishing.suites.turns import PlayedTurn
from retinue.runtime import events
from retinue.runtime.tables import Run
from retinue.spec.flows.names import verifier_writer
from retinue.spec.flows.verifiers import CodeVerifier, JwtVerifier
from retinue.spec.tool_names import catalog_name

PLACEHOLDER = 999_001  # Stands for the first secure input. Digits, since a check tool may take nothing else.


def verifier_results(turn: PlayedTurn, typed: Sequence[str]) -> list[Document]:
    """`typed` stands for the turn's secure inputs, in order. Of a lookup's tries the last one counts."""
    codes = iter(typed)
    results = dict[tuple[str, str | None], Document]()
    for index, (run, call) in enumerate(turn.log):
        if not (isinstance(call, events.ToolCall) and call.by_verifier):
            continue
        name = next(
            outer.name.removeprefix("verify_")
            for outer_run, outer in turn.every(events.ToolCall)
            if outer_run is run and call.call_id.startswith(f"{outer.call_id}:")
        )
        verifier = turn.snapshots[run.id].agent_config.verifiers[name]
        assert not isinstance(verifier, JwtVerifier)
        written = next(_written_next(turn, run, index, verifier_writer(name)), None)
        entry = {"name": call.name, "result": _success(verifier.writes, written)}
        code = None
        if isinstance(verifier, CodeVerifier) and call.name == catalog_name(
            str(verifier.connector), verifier.send_tool
        ):
            entry["result"] = "Sent."
        elif isinstance(verifier, CodeVerifier) and (code := next(codes, None)):
            entry["arguments"] = {verifier.input: code}
        results[call.name, code] = entry
    return list(results.values())


def _written_next(turn: PlayedTurn, run: Run, index: int, writer: str) -> Iterator[Document]:
    for event in (event for its, event in turn.log[index + 1 :] if its is run):
        if isinstance(event, events.ToolCall):
            return
        if isinstance(event, events.StateWritten) and event.writer == writer:
            yield event.values


def _success(writes: Mapping[str, str], written: Document | None) -> Document:
    result: Document = {"valid": written is not None}
    # An outer source first, so that it doesn't replace what an inner one has put there.
    for slot, source in sorted(writes.items(), key=lambda item: len(item[1])) if written else ():
        origin, *fields = source.split(".")
        if origin == "result" and written:
            within = result
            for field in fields[:-1]:
                within = within.setdefault(field, {})
            within.update({fields[-1]: written[slot]} if fields else written[slot])
    return result
