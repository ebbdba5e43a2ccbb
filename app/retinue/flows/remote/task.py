"""One task at a remote agent, through the A2A SDK: sent, polled until it ends, and cancelled if it is given up."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

import httpx2
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.helpers.proto_helpers import get_data_parts, get_text_parts, new_data_part, new_text_part
from a2a.types import (
    AgentCard,
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    Task,
    TaskState,
)
from google.protobuf.json_format import ParseError

from retinue.core import clock
from retinue.core.data.canonical import Document, Json
from retinue.core.db import Database
from retinue.core.net import outbound
from retinue.core.problems import Code, Refused, refusal
from retinue.core.settings import Settings
from retinue.flows.remote.auth import Proof, SignIn
from retinue.spec.flows.routes import RemoteTarget

BINDINGS = ["JSONRPC", "HTTP+JSON"]


async def fetch_card(settings: Settings, card_url: str) -> AgentCard:
    """Fetch the agent's card, and keep only the endpoints that share its origin. No credential is sent for it."""
    answer = await outbound.fetch(settings, card_url, headers={"Accept": "application/json"})
    if answer.status != 200:
        raise refusal(Code.UNAVAILABLE, f"The remote agent's card answered with status {answer.status}.")
    try:
        card = parse_agent_card(_with_client_credentials(json.loads(answer.body)))
    except (ValueError, RecursionError, ParseError):
        message = "The card_url does not hold an agent card. One is usually at /.well-known/agent-card.json."
        raise refusal(Code.UNAVAILABLE, message) from None
    offered = [interface for interface in card.supported_interfaces if interface.protocol_binding in BINDINGS]
    if not offered:
        raise refusal(Code.UNAVAILABLE, f"The remote agent's card has no {' or '.join(BINDINGS)} endpoint.")
    home = _origin(card_url)
    usable = [interface for interface in offered if _origin(interface.url) == home]
    if not usable:
        message = f"The remote agent's endpoint must share its card's origin, {home}. It is {offered[0].url}."
        raise refusal(Code.FORBIDDEN, message)
    card.ClearField("supported_interfaces")
    card.supported_interfaces.extend(usable)
    return card


def _origin(address: str) -> str | None:
    try:
        return outbound.origin(outbound.parse_url(address))
    except Refused:
        return None


def _with_client_credentials(card: Json) -> Json:
    """Keep only the client-credentials flow of each scheme that has one.

    In A2A 0.3 a scheme may list several OAuth flows, of which the SDK would keep the one for browsers.
    """
    with suppress(AttributeError, TypeError):
        for scheme in card.get("securitySchemes", {}).values():
            if flow := scheme.get("flows", {}).get("clientCredentials"):
                scheme["flows"] = {"clientCredentials": flow}
    return card


_OF_THE_CONNECTION = ("host", "connection", "accept-encoding", "content-length", "user-agent")


class RemoteTransport(httpx2.AsyncBaseTransport):
    """Sends the SDK's requests by the outbound policy. Credentials are added here, out of sight of its logs."""

    def __init__(self, settings: Settings, target: RemoteTarget, sign_in: SignIn | None) -> None:
        self._settings = settings
        self._target = target
        self._sign_in = sign_in

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        answer = await self._send(request)
        if answer.status == 401 and self._sign_in and self._sign_in.can_renew:
            answer = await self._send(request, renew=True)
        if answer.status in (401, 403):
            cause = "refused the route's credentials" if self._sign_in else "wants credentials, and the route has none"
            raise refusal(Code.FORBIDDEN, f"The remote agent {cause} (status {answer.status}).")
        if answer.status in (429, 502, 503, 504):
            raise refusal(Code.UNAVAILABLE, f"The remote agent is unavailable (status {answer.status}).")
        if answer.is_cut:
            message = f"The limit for a remote agent's answer is {outbound.MAX_BYTES // 2**20} MiB."
            raise refusal(Code.LIMIT_EXCEEDED, message)
        return httpx2.Response(answer.status, headers={"Content-Type": "application/json"}, content=answer.body)

    async def _send(self, request: httpx2.Request, renew: bool = False) -> outbound.HttpResponse:
        proof = await self._sign_in.proof(renew) if self._sign_in else Proof()
        headers = {name: value for name, value in request.headers.items() if name not in _OF_THE_CONNECTION}
        return await outbound.fetch(
            self._settings,
            str(request.url.copy_merge_params(proof.query) if proof.query else request.url),
            method=request.method,
            headers=headers | proof.headers,
            content=await request.aread() or None,
            seconds=self._target.budget.seconds + 1,  # An agent may answer only when it is done.
        )


CANCEL_SECONDS = 5
FIRST_POLL = 0.05
LONGEST_POLL = 2.0
MAX_MISSED_POLLS = 5

_JSON = "application/json"
_ENDED = {
    TaskState.TASK_STATE_FAILED: (Code.UNAVAILABLE, "failed"),
    TaskState.TASK_STATE_REJECTED: (Code.FORBIDDEN, "rejected the task"),
    TaskState.TASK_STATE_CANCELED: (Code.UNAVAILABLE, "cancelled the task"),
}
_STUCK = {
    TaskState.TASK_STATE_INPUT_REQUIRED: (Code.INVALID, "needs more input than the route gives it"),
    TaskState.TASK_STATE_AUTH_REQUIRED: (Code.FORBIDDEN, "needs a sign-in that the route can't give"),
}


async def run_task(
    database: Database, target: RemoteTarget, task: str, inputs: Document, message_id: str, sent: list[str]
) -> tuple[str, list[Json]]:
    """Run one task, and return the answer's text and its data parts. Neither they nor a refusal are scrubbed yet."""
    deadline = clock.now() + timedelta(seconds=target.budget.seconds)
    card = await fetch_card(database.settings, target.card_url)
    sign_in = SignIn(database, target.card_url, card, target.auth, sent) if target.auth else None
    transport = RemoteTransport(database.settings, target, sign_in)
    async with httpx2.AsyncClient(transport=transport, trust_env=False) as http:
        # Every agent can be polled, and a poll outlives a dropped connection, which a stream does not.
        config = ClientConfig(streaming=False, polling=True, httpx_client=http, supported_protocol_bindings=BINDINGS)
        try:
            message = Message(message_id=message_id, role=Role.ROLE_USER, parts=_parts(card, task, inputs))
            return await _Call(ClientFactory(config).create(card), message).answer(deadline)
        except (Refused, TimeoutError):
            raise
        except Exception as error:  # The SDK has no one class for an answer that it can't read.
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise refusal(Code.UNAVAILABLE, f"The call to the remote agent failed: {cause}") from None


def _parts(card: AgentCard, task: str, inputs: Document) -> list[Part]:
    parts = [new_text_part(task)] if task else []
    if inputs or not task:
        modes = {*card.default_input_modes, *(mode for skill in card.skills for mode in skill.input_modes)}
        takes_data = not modes or not modes.isdisjoint((_JSON, "application/*", "*/*"))
        parts.append(new_data_part(inputs) if takes_data else new_text_part(json.dumps(inputs, ensure_ascii=False)))
    return parts


class _Call:
    def __init__(self, client: Client, message: Message) -> None:
        self._client = client
        self._task: Task | None = None
        self._sending = asyncio.create_task(self._send(message))

    async def answer(self, deadline: datetime) -> tuple[str, list[Json]]:
        try:
            # Shielded, since only its answer says which task there is to cancel.
            first = await asyncio.shield(self._sending)
            if isinstance(first, Message):
                return _content([first.parts])
            return _outcome(await self._poll(first, deadline))
        except BaseException:
            await self._give_up()
            raise

    async def _send(self, message: Message) -> Message | Task:
        (response,) = [event async for event in self._client.send_message(SendMessageRequest(message=message))]
        if response.HasField("message"):
            return response.message
        self._task = response.task
        return response.task

    async def _poll(self, task: Task, deadline: datetime) -> Task:
        pause = FIRST_POLL
        missed = 0
        while task.status.state not in (TaskState.TASK_STATE_COMPLETED, *_ENDED, *_STUCK):
            await asyncio.sleep(pause)
            if clock.now() >= deadline:  # The loop's own timer stands still while the machine sleeps.
                raise TimeoutError
            pause = min(pause * 1.5, LONGEST_POLL)
            try:
                task = self._task = await self._client.get_task(GetTaskRequest(id=task.id))
                missed = 0
            except Refused as refused:
                missed += 1
                if refused.problems[0].code is not Code.UNAVAILABLE or missed > MAX_MISSED_POLLS:
                    raise
                pause = min(pause * 2, LONGEST_POLL)
        return task

    async def _give_up(self) -> None:
        with suppress(Exception):
            async with asyncio.timeout(CANCEL_SECONDS):
                await self._sending
                if self._task and self._task.status.state not in (TaskState.TASK_STATE_COMPLETED, *_ENDED):
                    await self._client.cancel_task(CancelTaskRequest(id=self._task.id))


def _outcome(task: Task) -> tuple[str, list[Json]]:
    said, data = _content([task.status.message.parts])
    if stopped := (_ENDED | _STUCK).get(task.status.state):
        code, what = stopped
        raise refusal(code, f"The remote agent {what}." + (f" It said: {said}" if said else ""))
    text, made = _content([artifact.parts for artifact in task.artifacts])
    if text or made or said or data:
        return text or said, made or data
    return _content([message.parts for message in task.history if message.role == Role.ROLE_AGENT][-1:])


def _content(groups: Sequence[Sequence[Part]]) -> tuple[str, list[Json]]:
    """Return the text and the data in groups of parts.

    The parts of one group may be chunks of one text, so nothing goes between them.
    """
    texts = ("".join(get_text_parts(parts)) for parts in groups)
    return "\n\n".join(filter(None, texts)), [value for parts in groups for value in get_data_parts(parts)]
