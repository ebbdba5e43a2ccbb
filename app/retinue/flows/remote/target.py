"""The `a2a` target: one task for an agent elsewhere, and its checked result."""

import asyncio
import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace

from retinue.catalog.secrets.scrubbing import scrub, scrub_all
from retinue.core.data.canonical import Document, Json
from retinue.core.data.paths import Path, format_path
from retinue.core.data.validation import storable, unstorable
from retinue.core.db import Database, Session
from retinue.core.problems import Code, Refused, refusal
from retinue.spec.flows.routes import RemoteTarget
from retinue.spec.flows.shapes import shape_problems

MAX_CAUSE = 1_000
_EXACT = 2**53  # A2A carries every number as a double.

os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")  # Or the SDK warns of its own tracing.


@dataclass(frozen=True)
class RemoteResult:
    text: str
    result: Json  # None where there is no finish schema, and the agent sent no data.


async def ask_remote(
    database: Database, target: RemoteTarget, task: str, inputs: Document, message_id: str
) -> RemoteResult:
    """Send a task to the remote agent, and return its checked and scrubbed result.

    Give a repeated call the same `message_id`, so that the remote agent can recognise it.
    """
    from retinue.flows.remote.task import run_task  # The SDK is slow to import.

    _check_numbers(inputs, ())
    sent: list[str] = []  # Each credential, in every form in which it was sent.
    try:
        try:
            async with asyncio.timeout(target.budget.seconds):
                text, data = await run_task(database, target, task, inputs, message_id, sent)
        except TimeoutError:
            message = f"The remote agent did not finish within {target.budget.seconds} seconds."
            raise refusal(Code.LIMIT_EXCEEDED, message) from None
        return await database.read(_result, target, text, data, sent)
    except Refused as refused:
        causes = await database.read(_clean, [problem.message for problem in refused.problems], sent)
        problems = (replace(p, message=cause[:MAX_CAUSE]) for p, cause in zip(refused.problems, causes, strict=True))
        raise Refused(*problems) from None


def _check_numbers(value: Json, path: Path) -> None:
    """Refuse an integer that A2A would round, since a rounded id would be someone else's."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            _check_numbers(item, (*path, step))
    elif isinstance(value, int) and abs(value) > _EXACT:
        raise refusal(Code.INVALID, f"A2A would round the number in {format_path(path)}. Bind it as text.")


def _result(session: Session, target: RemoteTarget, text: str, data: list[Json], sent: list[str]) -> RemoteResult:
    shape = target.finish.schema_
    if shape is not None and not data:
        with suppress(ValueError, RecursionError):
            data = [json.loads(text.strip().removeprefix("```json").strip("`"))]
    if not data:
        if shape is not None:
            raise refusal(Code.INVALID, f"The remote agent gave no structured result. It said: {text or 'nothing'}")
        return RemoteResult(_clean(session, text, sent), None)
    if not (problems := list(unstorable(data[-1]))):
        result = _clean(session, data[-1], sent)
        problems = [] if shape is None else shape_problems(shape, result)
    if problems:
        raise refusal(Code.INVALID, f"The remote agent's result is not as expected. {' '.join(map(str, problems))}")
    return RemoteResult(_clean(session, text, sent), result)


def _clean(session: Session, value: Json, sent: list[str]) -> Json:
    """Return the value without any secrets that were echoed, and with whole numbers as integers again."""
    if isinstance(value, str):
        return storable(scrub_all(session, scrub(value, sent)))
    if isinstance(value, dict):
        return {_clean(session, key, sent): _clean(session, item, sent) for key, item in value.items()}
    if isinstance(value, list):
        return [_clean(session, item, sent) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= _EXACT else value
