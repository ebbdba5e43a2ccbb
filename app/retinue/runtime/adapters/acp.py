"""The `acp` adapter: one session and one prompt of the Agent Client Protocol, over standard input and output."""

import asyncio
import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import cast

import acp
from acp import schema
from acp.client.connection import ClientSideConnection
from acp.connection import StreamEvent
from pydantic import ValidationError

from retinue.core.db import Database
from retinue.core.problems import Code, refusal
from retinue.runtime.adapters.acp_client import Client
from retinue.runtime.adapters.briefing import Briefing
from retinue.runtime.adapters.launching import GRACE_SECONDS, Child, ending, launched
from retinue.runtime.adapters.outlet import Outlet
from retinue.spec.adapter import AcpOptions

MAX_HISTORY = 200_000  # Characters in the prompt. The file has all of it.
_AUTH_REQUIRED = -32000
_STOPS = {
    "max_tokens": (Code.LIMIT_EXCEEDED, "The adapter reached its own limit of tokens."),
    "max_turn_requests": (Code.LIMIT_EXCEEDED, "The adapter reached its own limit of requests."),
    "refusal": (Code.UNAVAILABLE, "The adapter refused to go on."),
    "cancelled": (Code.UNAVAILABLE, "The adapter cancelled its turn."),
}

# The SDK logs the messages that it can't read, and those may hold secrets.
logging.getLogger("acp").addHandler(logging.NullHandler())
logging.getLogger("acp").propagate = False


async def work(database: Database, briefing: Briefing, outlet: Outlet) -> None:
    async with launched(database, briefing, outlet.scrubber) as child:
        client = Client(outlet, briefing.start)
        observers = [partial(_count_tokens, client)]
        agent = acp.connect_to_agent(cast(acp.Client, client), child.stdin, child.stdout, observers=observers)
        ended = asyncio.create_task(child.ended())
        try:
            response = await _converse(agent, child, briefing)
        except acp.RequestError as error:
            details = f" {json.dumps(error.data, ensure_ascii=False)}" if error.data else ""
            raise child.failure(outlet.scrubber.text(f"The adapter failed: {error}.{details}")[:2_000]) from None
        except ValidationError as error:
            raise child.failure(f"The adapter gave no valid {error.title} of the Agent Client Protocol.") from None
        except (ConnectionError, RuntimeError):  # uvloop raises the second for a write to a closed pipe.
            done, _ = await asyncio.wait([ended], timeout=GRACE_SECONDS)
            how = ending(ended.result()) if done else "closed its output"
            raise child.failure(f"The adapter {how} before it had answered.") from None
        finally:
            ended.cancel()
            await agent.close()
    if response.stop_reason in _STOPS:
        raise refusal(*_STOPS[response.stop_reason])


def _count_tokens(client: Client, event: StreamEvent) -> None:
    """Take the turn's usage from the agent's answer to the prompt.

    Agents put a turn's usage in their answer to the prompt. That is a draft of the protocol, which the SDK drops.
    """
    match event.message:
        case {"result": {"stopReason": _, "usage": {"inputTokens": int(sent), "outputTokens": int(written)} as usage}}:
            total = usage.get("totalTokens") or 0
            cached = (usage.get("cachedReadTokens") or 0) + (usage.get("cachedWriteTokens") or 0)
            # Agents differ on whether the input includes what was cached, and the total settles it.
            sent = min(sent + cached, max(total - written, sent))
            client.count_tokens(sent, max(written, total - sent))


async def _converse(agent: ClientSideConnection, child: Child, briefing: Briefing) -> schema.PromptResponse:
    options = AcpOptions.model_validate(briefing.config)
    us = schema.Implementation(name="retinue", version=version("retinue"))
    greeting = await agent.initialize(acp.PROTOCOL_VERSION, client_info=us)
    if greeting.protocol_version != acp.PROTOCOL_VERSION:
        cause = f"The adapter speaks version {greeting.protocol_version} of ACP, and Retinue {acp.PROTOCOL_VERSION}."
        raise refusal(Code.UNAVAILABLE, cause)
    methods = [method.id for method in greeting.auth_methods or []]
    if options.auth_method:
        await agent.authenticate(_offered("auth_method", options.auth_method, methods))
    try:
        session = await agent.new_session(cwd=str(child.cwd))
    except acp.RequestError as error:
        if error.code != _AUTH_REQUIRED or options.auth_method:
            raise
        cause = f"The adapter is not signed in: {error}. Its methods are: {', '.join(methods) or 'none'}."
        raise refusal(Code.NOT_READY, cause, "adapter.config.auth_method") from None
    if options.mode:
        await _set_mode(agent, session, options.mode)
    blocks = [schema.TextContentBlock(type="text", text=text) for text in _prompt(child, briefing)]
    try:
        return await agent.prompt(session.session_id, [*blocks])
    except asyncio.CancelledError:
        with suppress(Exception):  # It is ended next, whether or not it listens.
            await asyncio.wait_for(agent.cancel(session.session_id), GRACE_SECONDS)
        raise


async def _set_mode(agent: ClientSideConnection, session: schema.NewSessionResponse, mode: str) -> None:
    """Put the session in the mode that the config names.

    The protocol prefers a config option to `modes`, which it means to remove.
    """
    for option in session.config_options or []:
        if isinstance(option, schema.SessionConfigOptionSelect) and option.category == "mode":
            groups = ([o] if isinstance(o, schema.SessionConfigSelectOption) else o.options for o in option.options)
            values = [choice.value for group in groups for choice in group]
            await agent.set_config_option(option.id, session.session_id, _offered("mode", mode, values))
            return
    modes = [known.id for known in session.modes.available_modes] if session.modes else []
    await agent.set_session_mode(session.session_id, _offered("mode", mode, modes))


def _offered(key: str, wanted: str, offered: Sequence[str]) -> str:
    if wanted not in offered:
        cause = f'The adapter has no {key} "{wanted}". It offers: {", ".join(offered) or "none"}.'
        raise refusal(Code.NOT_READY, cause, f"adapter.config.{key}")
    return wanted


def _prompt(child: Child, briefing: Briefing) -> list[str]:
    """Return the parts of the prompt.

    The message comes last. A coding agent reads no variables of ours, so it is told what the files hold.
    """
    blocks = [f"<instructions>\n{briefing.instructions}\n</instructions>"] if briefing.instructions else []
    if any(name.startswith("skills/") for name in briefing.files):
        blocks.append(f"Your skills are in {child.files / 'skills'}, one folder each.")
    if any(name.startswith(("attachments/", "instructions/")) for name in briefing.files):
        blocks.append(f"The run's files, such as attachments and those of your instructions, are in {child.files}.")
    said = []
    room = MAX_HISTORY
    for node in reversed(briefing.history):
        line = json.dumps(node, ensure_ascii=False)
        if (room := room - len(line)) < 0:
            blocks.append(f"The start of this conversation is in {child.files / 'history.json'}.")
            break
        said.append(line)
    if said:
        blocks.append("\n".join(["<conversation_so_far>", *reversed(said), "</conversation_so_far>"]))
    return [*blocks, briefing.message]
