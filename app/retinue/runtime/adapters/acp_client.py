"""Our side of an ACP session: what the agent tells and asks becomes a run's events and approvals."""

import re
from contextlib import suppress
from typing import Any

from acp import schema
from pydantic import ValidationError

from retinue.catalog.programs.executor import MAX_RESULT
from retinue.core.data.canonical import Document, canonical
from retinue.runtime.adapters.outlet import Outlet, Request, Usage
from retinue.runtime.events import ToolCall, ToolResult

_Update = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate


class _Call:
    """A tool call, which its agent describes bit by bit."""

    def __init__(self, call_id: str) -> None:
        self.id = call_id
        self.is_reported = False
        self.has_ended = False
        self.known: Document = {}

    @property
    def name(self) -> str:
        """Return a name that a provider accepts, since the conversation may go on with another agent."""
        return re.sub(r"[^A-Za-z0-9_-]", "_", self.known.get("name") or self.known.get("kind") or "tool")[:64]

    @property
    def arguments(self) -> Document:
        content = self.known.get("content", [])
        found = {
            "title": self.known.get("title"),
            "input": self.known.get("raw_input"),
            "changes": [part for part in content if "new_text" in part],
        }
        return {name: value for name, value in found.items() if value}

    @property
    def result(self) -> str:
        parts = (part.get("content", {}).get("text") or part.get("path") for part in self.known.get("content", []))
        raw = self.known.get("raw_output", "")
        text = "\n".join(filter(None, parts)) or (raw if isinstance(raw, str) else canonical(raw))
        return f"{text[:MAX_RESULT]}\n[Cut off at {MAX_RESULT:,} characters.]" if len(text) > MAX_RESULT else text


class Client:
    """It offers no files and no terminal, so the agent uses its own, inside its sandbox."""

    def __init__(self, outlet: Outlet, start: int) -> None:
        self._outlet = outlet
        self._start = start
        self._calls: dict[str, _Call] = {}
        self._message_id: str | None = None  # Of the text since the last call or question.

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text), message_id=message_id):
                is_another = message_id and self._message_id not in (None, message_id)
                self._message_id = message_id or self._message_id
                self._outlet.say(f"\n\n{text}" if is_another else text)
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._note(update)
            case schema.UsageUpdate(cost=cost, cumulative_usage=tokens):
                if cost and cost.currency == "USD":
                    self._count(cost=f"{cost.amount:.6f}")
                if tokens:
                    sent = tokens.input_tokens or tokens.total_tokens - (tokens.output_tokens or 0)
                    self.count_tokens(sent, tokens.total_tokens - sent)

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        call = self._note(tool_call, asks=True)
        offered = {option.kind: option.option_id for option in options}
        reason = "The adapter asks for permission."
        if "allow_always" in offered and "allow_once" not in offered:
            reason += " It will take a yes for all calls like this one."
        request = Request(call.name, call.arguments, reason)
        self._report(request)
        verb = "allow" if await request.approved else "reject"
        for kind, option in sorted(offered.items(), key=lambda item: item[0].endswith("always")):
            if kind.startswith(verb):
                chosen = schema.AllowedOutcome(outcome="selected", option_id=option)
                return schema.RequestPermissionResponse(outcome=chosen)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    def count_tokens(self, sent: int, written: int) -> None:
        """Note the tokens that the agent reports.

        An agent may give several totals, of which some leave out its sub-agents.
        """
        if sent + written >= self._outlet.usage.input_tokens + self._outlet.usage.output_tokens:
            self._count(input_tokens=sent, output_tokens=written)

    def _report(self, report: ToolCall | ToolResult | Request) -> None:
        self._message_id = None
        self._outlet.report(report)

    def _count(self, **reported: object) -> None:
        with suppress(ValidationError):
            self._outlet.usage = Usage.model_validate(dict(self._outlet.usage) | reported)

    def _note(self, update: _Update, asks: bool = False) -> _Call:
        call = self._calls.setdefault(update.tool_call_id, _Call(f"adapter:{self._start}:{len(self._calls)}"))
        call.known |= self._outlet.scrubber.value(update.model_dump(exclude_none=True))
        # Some agents announce a call before they know its input.
        if not call.is_reported and (asks or update.raw_input or update.status not in (None, "pending")):
            call.is_reported = True
            self._report(ToolCall(call_id=call.id, name=call.name, arguments=call.arguments))
        if not call.has_ended and update.status in ("completed", "failed"):
            call.has_ended = True
            failed = update.status == "failed"
            result = ToolResult(call_id=call.id, name=call.name, text=call.result, is_error=failed, refused=False)
            self._report(result)
        return call
