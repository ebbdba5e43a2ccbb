"""The limit on an answer's size. It is counted as the answer is put together, and the work stops once it is passed."""

import asyncio
import json
from collections.abc import Awaitable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from json.encoder import encode_basestring_ascii
from typing import Any

from graphql import ExecutionResult, GraphQLError, OperationType
from strawberry.schema.schema import StrawberryGraphQLCoreExecutionContext

from retinue.core.problems import Code

MAX_ANSWER = 64 * 1024 * 1024
# A field of a mutation's payload may always have this much, since it may be a secret that is shown only once.
ALWAYS_SENT = 64 * 1024
LEFT_OUT = "ANSWER_INCOMPLETE"


@dataclass
class _Part:
    """What is sent whole or not at all: a query's answer, an event, or one field of a mutation's payload."""

    answer: "_Part | None" = None  # What it shares the limit with.
    size: int = 0
    is_too_large: bool = False
    waits: list[asyncio.Timeout] = field(default_factory=list)

    def add(self, size: int) -> None:
        if self.is_too_large:
            return
        self.size += size
        if self.answer is None:
            self.is_too_large = self.size > MAX_ANSWER
        else:
            self.answer.size += size
            self.is_too_large = self.answer.size > MAX_ANSWER and self.size > ALWAYS_SENT
        if self.is_too_large:
            if self.answer:
                self.answer.size -= self.size
            for wait in self.waits:
                wait.reschedule(0)

    async def finish(self, work: Awaitable[Any]) -> Any:
        """Await the work. If the part grows too large, it is cancelled with all the reads that it has begun."""
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self.is_too_large else None) as wait:
                self.waits.append(wait)
                try:
                    return await work
                finally:
                    self.waits.remove(wait)
        return None


def _size_of(value: object) -> int:
    """Return its length as JSON."""
    if isinstance(value, str):
        return len(encode_basestring_ascii(value))
    if isinstance(value, dict | list):
        return len(json.dumps(value, separators=(",", ":")))
    return len(str(value))


class SizedExecutor(StrawberryGraphQLCoreExecutionContext):
    """Refuses a query or an event that is too large. A mutation is carried out, and loses only its large fields."""

    _part: _Part | None = None  # A mutation has none until a field of its payload begins.
    _whole: _Part

    def execute_operation(self, serially: bool | None = None) -> Any:
        self._whole = _Part()
        if self.operation.operation is OperationType.MUTATION:
            return super().execute_operation(serially)
        self._part = self._whole
        result = super().execute_operation(serially)
        return self._when_done(result) if self.is_awaitable(result) else self._or_refusal(result)

    async def _when_done(self, work: Any) -> Any:
        return self._or_refusal(await self._whole.finish(work))

    def _or_refusal(self, result: Any) -> Any:
        if not self._whole.is_too_large:
            return result
        message = f"The limit for an answer is {MAX_ANSWER // 2**20} MiB. Ask for a smaller page, or for fewer fields."
        return ExecutionResult(None, [GraphQLError(message, extensions={"code": Code.LIMIT_EXCEEDED})])

    def execute_fields(self, parent_type: Any, source: Any, path: Any, fields: Any, position: Any) -> Any:
        if self._part is None:
            return self._execute_payload(parent_type, source, path, fields, position)
        self._part.add(sum(map(len, fields)) + 4 * len(fields) + 2)  # The keys, and the punctuation.
        if self._part.is_too_large:
            return {}
        return super().execute_fields(parent_type, source, path, fields, position)

    def complete_leaf_value(self, return_type: Any, result: Any) -> Any:  # type: ignore[override]
        value = super().complete_leaf_value(return_type, result)
        if self._part and not self._part.is_too_large:
            self._part.add(_size_of(value) + 1)
        return value

    def handle_field_error(self, raw_error: Exception, return_type: Any, details: Any, path: Any) -> None:
        if self._part:
            self._part.add(len(str(raw_error)) + _size_of(path.as_list()))
        super().handle_field_error(raw_error, return_type, details, path)

    async def _execute_payload(self, kind: Any, payload: Any, path: Any, fields: Any, position: Any) -> dict[str, Any]:
        """Complete a mutation's payload one field at a time, so that each can be left out by itself."""
        answer: dict[str, Any] = {}
        for key, details in fields.items():
            executor = copy(self)
            # The problems tell whether the change was made, so they don't compete with the rest for room.
            executor._part = part = _Part(None if details[0].node.name.value == "problems" else self._whole)
            done = executor.execute_fields(kind, payload, path, {key: details}, position)
            if self.is_awaitable(done):
                done = await part.finish(done)
            if not part.is_too_large:
                answer |= done
                continue
            answer[key] = None
            message = (
                f"`{path.key}` has run, and its `problems` tell how it went. `{key}` is left out, since the limit "
                f"for an answer is {MAX_ANSWER // 2**20} MiB. Read it with a query."
            )
            error = GraphQLError(message, details[0].node, extensions={"code": LEFT_OUT})
            self.collected_errors.add(error, path.add_key(key))
        return answer
