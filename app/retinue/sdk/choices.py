"""Asking a model for one of a few options, once."""

import json
from collections.abc import Mapping
from typing import Any

from retinue.core.problems import Code, Problem
from retinue.resolver.resolution import Selection
from retinue.resolver.shapes import Shape
from retinue.runtime import events, records
from retinue.runtime.code_runs.scope import RunStarter
from retinue.sdk.calls import Call, Options
from retinue.sdk.errors import DecisionError, RetinueError, invalid

_DECORATION = " \t\r\n\"'`*."


class Choice:
    def __init__(
        self, prompt: str, choices: Mapping[str, str], options: Mapping[str, Any], own: Selection | None
    ) -> None:
        if not isinstance(prompt, str) or not prompt.strip():
            raise invalid("Must be text, and not blank.", "prompt")
        if not isinstance(choices, Mapping) or not choices:
            raise invalid("Give a dict of one or more ids and their labels.", "choices")
        if not all(isinstance(id, str) and id.strip() and isinstance(label, str) for id, label in choices.items()):
            raise invalid("Ids and labels must be text, and an id can't be blank.", "choices")
        self._ids = list(choices)
        listed = json.dumps(dict(choices), ensure_ascii=False, indent=1)
        question = (
            f"{prompt}\n\nThe options, by id:\n{listed}\n\nAnswer with exactly one of these ids, and nothing else."
        )
        self._call: Call[str] = Call(Shape.SINGLE, question, None, options, Options, own)

    async def result(self, caller: RunStarter) -> str:
        try:
            answer = await self._call.result(caller)
        except RetinueError as error:
            stored = await caller.database.read(records.events_after, error.run_id) if error.run_id else []
            said = [event.data["text"] for event in stored if event.kind == events.Message.kind]
            if error.problems[0].code is not Code.UNAVAILABLE or not said or said[-1].strip():
                raise
            answer = ""  # The model did answer, but with nothing.
        assert self._call.run
        if found := self._named(answer):
            return found
        problem = Problem(Code.INVALID, f"The model answered {answer[:200]!r}, which is not one of the ids.")
        raise DecisionError(problem, run_id=self._call.run.id, answer=answer)

    def _named(self, answer: str) -> str | None:
        """Quotes, a full stop and letter case are forgiven, where that leaves one id. A sentence is not searched."""
        if answer.strip() in self._ids:
            return answer.strip()
        bare = answer.strip(_DECORATION)
        near = [id for id in self._ids if id == bare] or [
            id for id in self._ids if bare and id.strip(_DECORATION).casefold() == bare.casefold()
        ]
        return near[0] if len(near) == 1 else None
