"""A coding agent built with the ACP SDK. Each word of its message is one thing to do."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import acp
from acp import schema

PLAN = {"group": "careful", "name": "Careful", "options": [{"value": "plan", "name": "Plan"}]}
OPTIONS = [
    {"id": "fast", "name": "Fast", "type": "boolean", "currentValue": False},
    {"id": "manner", "name": "Manner", "type": "select", "category": "mode", "currentValue": "plan", "options": [PLAN]},
]


class Answer(schema.PromptResponse):
    usage: dict


class Agent:
    def on_connect(self, client):
        self.client, self.seen = client, {}

    async def initialize(self, protocol_version, **_):
        methods = [schema.AuthMethodAgent(id="api-key", name="API key")]
        return schema.InitializeResponse(protocol_version=protocol_version, auth_methods=methods)

    async def authenticate(self, method_id, **_):
        self.seen["auth"] = method_id

    async def new_session(self, cwd, **_):
        if "--options" in sys.argv:
            return schema.NewSessionResponse(session_id="one", config_options=OPTIONS)
        modes = [schema.SessionMode(id=name, name=name) for name in ("ask", "plan")]
        state = schema.SessionModeState(current_mode_id="ask", available_modes=modes)
        return schema.NewSessionResponse(session_id="one", modes=state)

    async def set_session_mode(self, session_id, mode_id, **_):
        self.seen["mode"] = mode_id

    async def set_config_option(self, config_id, value, **_):
        self.seen[config_id] = value
        return schema.SetSessionConfigOptionResponse(config_options=OPTIONS)

    async def cancel(self, session_id, **_):
        """It does not listen."""

    async def tell(self, **update):
        await self.client.session_update(session_id="one", update=update)

    async def say(self, text, **fields):
        await self.tell(sessionUpdate="agent_message_chunk", content={"type": "text", "text": text}, **fields)

    async def prompt(self, session_id, prompt, **_):
        secret = os.environ.get("SERVICE_KEY", "")
        leave_traces(self.seen | {"prompt": [block.text for block in prompt]})
        for number, word in enumerate(prompt[-1].text.split()):
            if word == "ask":
                await self.say("May I?")
                await self.ask(f"call-{number}", secret)
            elif word == "hang":
                await self.say("Working.")
                await asyncio.Future()
            elif word == "muse":
                for message, text in (("a", "Let me"), ("a", " see."), ("b", "Well. ")):
                    await self.say(text, messageId=message)
                total = {"totalTokens": 70, "outputTokens": 25}
                await self.tell(sessionUpdate="usage_update", used=1, size=9, cumulativeUsage=total)
            elif word == "fail":
                raise acp.RequestError(-32603, f"No luck with {secret}")
        await self.tell(sessionUpdate="usage_update", used=1, size=9, cost={"amount": 0.25, "currency": "USD"})
        for piece in ("Done with ", secret[:5], secret[5:]):
            await self.say(piece)
        return Answer(stop_reason="end_turn", usage={"totalTokens": 30, "inputTokens": 20, "outputTokens": 10})

    async def ask(self, call, secret):
        await self.tell(sessionUpdate="tool_call", toolCallId=call, title="Run", kind="execute", status="pending")
        kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
        answer = await self.client.request_permission(
            session_id="one",
            tool_call=schema.ToolCallUpdate(tool_call_id=call, raw_input={"command": f"deploy {secret}"}),
            options=[schema.PermissionOption(option_id=kind, name=kind, kind=kind) for kind in kinds],
        )
        chosen = answer.outcome.option_id
        content = [{"type": "content", "content": {"type": "text", "text": chosen}}]
        status = "completed" if chosen.startswith("allow") else "failed"
        await self.tell(sessionUpdate="tool_call_update", toolCallId=call, status=status, content=content)


def leave_traces(seen):
    """As the tests' shell adapter does, with a child that would outlive it."""
    child = subprocess.Popen(["sleep", "600"])
    Path("seen.json").write_text(json.dumps(seen))
    Path("env").write_bytes(Path("/proc/self/environ").read_bytes())
    with Path("pids").open("a") as pids:
        pids.write(f"{os.getpid()} {child.pid}\n")


if __name__ == "__main__":
    asyncio.run(acp.run_agent(Agent()))
