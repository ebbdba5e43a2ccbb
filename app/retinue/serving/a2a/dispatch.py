"""One JSON-RPC request through the SDK, which speaks both versions of the protocol."""

import json
import logging
from collections.abc import AsyncIterator
from typing import Any

from a2a.server.routes.jsonrpc_dispatcher import JsonRpcDispatcher
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response

from retinue.serving.a2a.handler import Handler
from retinue.serving.admission import Host
from retinue.serving.callers import Caller

# They quote a request that they can't parse, which may hold a secure input. The handler logs our own failures.
for name in ("a2a.server.routes.jsonrpc_dispatcher", "a2a.compat.v0_3.jsonrpc_adapter"):
    logging.getLogger(name).setLevel(logging.CRITICAL)


async def dispatch(host: Host, caller: Caller, request: Request) -> Response:
    handler = Handler(host, caller)
    response = await JsonRpcDispatcher(handler, enable_v0_3_compat=True).handle_requests(request)
    if isinstance(response, EventSourceResponse):
        # For 0.3 the SDK calls the handler only once the response has begun, which is too late for a 429.
        events = aiter(response.body_iterator)
        response.body_iterator = _stream(await anext(events), events)
    if handler.turned_away:
        raise handler.turned_away
    return response


async def _stream(first: Any, rest: AsyncIterator[Any]) -> AsyncIterator[Any]:
    yield first
    async for event in rest:
        if '"input-required"' in event["data"]:  # In 0.3 a stream's last event says so, and the SDK misses this one.
            answer = json.loads(event["data"])
            if answer.get("result", {}).get("kind") == "status-update":
                answer["result"]["final"] = True
                event["data"] = json.dumps(answer)
        yield event
