"""One try at a verifier. It counts as wrong before its tool is asked, so that no crash gives a free guess."""

import json
import logging
import re
from contextlib import suppress
from dataclasses import dataclass

from retinue.catalog.entries import ToolResult
from retinue.catalog.secrets.scrubbing import scrub_all
from retinue.core import clock
from retinue.core.crypto.sealing import REDACTED
from retinue.core.data.canonical import Document, Json
from retinue.core.db import Session
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.flows.run_state import FlowState
from retinue.flows.tables import WrongTries
from retinue.runtime import journal
from retinue.runtime.attempt.run_tools import ToolOutput
from retinue.runtime.events import Notice
from retinue.runtime.records import lineage
from retinue.spec.calls import is_number
from retinue.spec.flows.names import verifier_writer
from retinue.spec.flows.state import verifier_values
from retinue.spec.flows.verifiers import CodeVerifier, LookupVerifier


def success_in(*texts: str | None) -> Document | None:
    """Return the tool's result if it says that the check passed.

    The first text that is a JSON object with `valid` decides, and only `true` is a yes.
    """
    for text in filter(None, texts):
        with suppress(ValueError, RecursionError):
            result = json.loads(text)
            if isinstance(result, dict) and "valid" in result:
                return result if result["valid"] is True else None
    return None


def without_echo(value: Json, code: str) -> Json:
    """Redact the code wherever the value repeats it, even with another case or spacing.

    A longer word that happens to contain the code is left alone.
    """
    characters = re.sub(r"[\s-]", "", code) or code
    echo = re.compile(r"(?<![^\W_])" + r"[\s-]*".join(map(re.escape, characters)) + r"(?![^\W_])", re.IGNORECASE)

    def clean(part: Json) -> Json:
        if isinstance(part, dict):
            return {clean(name): clean(item) for name, item in part.items()}
        if isinstance(part, list):
            return list(map(clean, part))
        if is_number(part) and str(part) == characters.lstrip("0"):
            return REDACTED
        return echo.sub(REDACTED, part) if isinstance(part, str) else part

    return clean(value)


NO_ARGUMENTS: Document = {"type": "object", "properties": {}, "additionalProperties": False}
NO_TRIES_LEFT = "There have been too many wrong tries, so this can't be tried again in this conversation."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tries:
    turn: FlowState
    name: str
    verifier: CodeVerifier | LookupVerifier

    def require_one(self, session: Session) -> None:
        if self._row(session).wrong >= self.verifier.max_attempts:
            raise refusal(Code.LIMIT_EXCEEDED, NO_TRIES_LEFT)

    def use_one(self, session: Session, claim: journal.Claim, key: str) -> int:
        """Use up one try, and return how many are left, which is also stored as the step."""
        self.require_one(session)
        row = self._row(session)
        row.wrong += 1
        left = self.verifier.max_attempts - row.wrong
        journal.store_step(session, claim, key, left)
        return left

    async def call(self, key: str, tool: str, arguments: Document) -> ToolResult:
        """Call the verifier's tool, and store nothing of the result.

        Even a failure could tell a known customer from an unknown one.
        """
        result = await self.turn.call(key, tool, arguments, hidden=list(arguments))
        if result.is_error:
            log.warning("Run %s: %s gave the verifier %s an error", self.turn.attempt.run.id, tool, self.name)
        return result

    async def judge(self, key: str, result: ToolResult | None, inputs: Document, code: str | None = None) -> None:
        """Store the verdict: the values to write, the slots that the result doesn't fit, or neither for a no."""
        attempt = self.turn.attempt
        found = None
        verdict = Document()
        if result and not result.is_error:
            found = success_in(await attempt.read(scrub_all, result.structured or ""), result.text)
        if found:
            try:
                values = verifier_values(self.verifier.writes, without_echo(found, code) if code else found, inputs)
                self.turn.state.written(values, verifier_writer(self.name), clock.now())
                verdict = {"values": values}
            except Refused as refused:
                # Only the paths: a message may quote the result.
                verdict = {"unfit": sorted({str(problem.path) for problem in refused.problems})}
        await attempt.write(self._store, key, verdict)
        attempt.steps[key] = verdict

    async def success(self, key: str) -> ToolOutput | None:
        """Act on a stored verdict, and return what to tell the model, or None if the try was wrong."""
        verdict = self.turn.attempt.steps[key]
        if "unfit" in verdict:
            cause = f'The verifier "{self.name}" wrote nothing: its result doesn\'t fit {", ".join(verdict["unfit"])}.'
            await self.turn.attempt.note(f"{key}:unfit", Notice(problem=Problem(Code.INVALID, cause)))
            raise refusal(
                Code.UNAVAILABLE, "Not verified, through no fault of the user's: the verifier is set up wrong."
            )
        if "values" not in verdict:
            return None
        await self.turn.write(key, verdict["values"], verifier_writer(self.name))
        return ToolOutput(f"Verified. This has set: {', '.join(verdict['values'])}.")

    def _store(self, session: Session, claim: journal.Claim, key: str, verdict: Document) -> None:
        journal.store_step(session, claim, key, verdict)
        if verdict:
            self._row(session).wrong -= 1

    def _row(self, session: Session) -> WrongTries:
        run = self.turn.attempt.run
        key = lineage(session, run.id)[0].conversation_id, f"{run.agent_key}:{self.name}"
        session.insert_new(WrongTries(conversation_id=key[0], verifier=key[1]))
        return session.get_one(WrongTries, key, with_for_update=True, populate_existing=True)
