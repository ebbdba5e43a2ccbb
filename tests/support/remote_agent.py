"""A real A2A agent on loopback, built with the SDK, with an OAuth token address beside it.

with RemoteAgent(text="Shipped.", data={"status": "shipped"}) as remote:
    route = {"a2a": {"card_url": remote.card_url, ...}}  # RETINUE_OUTBOUND_ALLOW must list 127.0.0.1.
    remote.asked  # Each with its `text`, `data` and `message_id`.
"""

import asyncio
import base64
import os
import secrets
import socket
import threading
from types import SimpleNamespace
from urllib.parse import unquote_plus

os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")

import uvicorn
from a2a.compat.v0_3.conversions import to_compat_agent_card
from a2a.helpers import proto_helpers as parts
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, TaskState
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

TOKEN = "remote/token+1234"
CLIENT_ID, CLIENT_SECRET = "retinue:1", "client secret+5678"


class RemoteAgent(AgentExecutor):
    """`text`, `data` and `ending` may be changed between calls, and so may `card`, which is what it serves.

    ending: message, completed, failed, rejected, input_required, auth_required, or working, which never ends.
    auth: None, bearer, header, query or cookie (all with TOKEN), or oauth (with CLIENT_ID and CLIENT_SECRET).
    """

    def __init__(self, text="Done.", data=None, ending="completed", auth=None, version="1.0", binding="JSONRPC"):
        self.text, self.data, self.ending, self.auth = text, data, ending, auth
        self.asked, self.cancelled, self.requests, self.grants, self.access_tokens = [], [], [], [], []
        self.takes_basic, self.outages = True, []  # Statuses for the next requests to its endpoint; None is no outage.
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.card_url = f"{self.url}/.well-known/agent-card.json"
        card = self._card(version, binding)
        is_old = version == "0.3"
        self.card = (
            to_compat_agent_card(card).model_dump(mode="json", exclude_none=True) if is_old else MessageToDict(card)
        )
        self._handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        self._app = Starlette(
            routes=[
                Route("/.well-known/agent-card.json", lambda _: JSONResponse(self.card)),
                Route("/token", self._token, methods=["POST"]),
                *create_jsonrpc_routes(self._handler, "/a2a", enable_v0_3_compat=is_old),
                *create_rest_routes(self._handler, enable_v0_3_compat=is_old, path_prefix="/a2a"),
            ]
        )

    def __enter__(self):
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self):
        config = uvicorn.Config(self._guarded, interface="asgi3", lifespan="off", ws="none", log_config=None)
        config.load()
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        await server.startup([self._listener])
        await self._closing.wait()
        await server.shutdown([self._listener])

    def _card(self, version, binding):
        flows = {"clientCredentials": {"tokenUrl": f"{self.url}/token", "scopes": {"ask": "Ask"}}}
        schemes = {
            "bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}},
            "oauth": {"oauth2SecurityScheme": {"flows": flows}},
            **{at: {"apiKeySecurityScheme": {"location": at, "name": "key"}} for at in ("header", "query", "cookie")},
        }
        card = {
            "name": "Remote",
            "description": "Answers as it is told to.",
            "version": "1",
            "supportedInterfaces": [{"url": f"{self.url}/a2a", "protocolBinding": binding, "protocolVersion": version}],
            "capabilities": {"streaming": True},
            "defaultInputModes": ["text/plain", "application/json"],
            "defaultOutputModes": ["text/plain", "application/json"],
            "skills": [{"id": "answer", "name": "Answer", "description": "Answers.", "tags": ["test"]}],
        }
        if self.auth:
            card |= {"securitySchemes": schemes, "securityRequirements": [{"schemes": {self.auth: {}}}]}
        return ParseDict(card, AgentCard())

    async def _guarded(self, scope, receive, send):
        request, app = Request(scope), self._app
        self.requests.append(request)
        if scope["path"].startswith("/a2a"):
            outage = self.outages.pop(0) if self.outages else None
            if status := outage or (None if self._admits(request) else 401):
                app = Response(status_code=status)
        await app(scope, receive, send)

    def _admits(self, request):
        if self.auth in ("bearer", "oauth"):
            tokens = [TOKEN] if self.auth == "bearer" else self.access_tokens
            return request.headers.get("authorization") in [f"Bearer {token}" for token in tokens]
        places = {"header": request.headers, "query": request.query_params, "cookie": request.cookies}
        return not self.auth or places[self.auth].get("key") == TOKEN

    async def _token(self, request):
        form = dict(await request.form())
        client = [form.get("client_id"), form.get("client_secret")]
        if self.takes_basic:
            basic = base64.b64decode(request.headers.get("authorization", "").removeprefix("Basic ")).decode()
            client = list(map(unquote_plus, basic.split(":")))
        if client != [CLIENT_ID, CLIENT_SECRET] or form["grant_type"] != "client_credentials":
            return JSONResponse({"error": "invalid_client", "error_description": f"Not {form}"}, 401)
        self.grants.append(form)
        self.access_tokens.append(secrets.token_hex(16))
        return JSONResponse({"access_token": self.access_tokens[-1], "token_type": "Bearer", "expires_in": 3600})

    async def execute(self, context, event_queue):
        message = context.message
        text, data = parts.get_message_text(message), parts.get_data_parts(message.parts)
        self.asked.append(SimpleNamespace(text=text, data=data[0] if data else None, message_id=message.message_id))
        answer = [parts.new_text_part(self.text), *([] if self.data is None else [parts.new_data_part(self.data)])]
        if self.ending == "message":
            await event_queue.enqueue_event(parts.new_message(answer))
            return
        await event_queue.enqueue_event(parts.new_task_from_user_message(message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        if self.ending == "working":
            await self._closing.wait()
        elif self.ending == "completed":
            await updater.add_artifact(answer)
            await updater.complete()
        else:
            state = TaskState.Value(f"TASK_STATE_{self.ending.upper()}")
            await updater.update_status(state, updater.new_agent_message(answer))

    async def cancel(self, context, event_queue):
        self.cancelled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()
