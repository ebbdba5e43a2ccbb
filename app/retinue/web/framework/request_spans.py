"""Gives each request an id and a span.

A request is named by its route's pattern, never by its path or query, in which sign-in links and keys stand.
"""

import random
import re
from contextlib import suppress
from ipaddress import ip_address
from time import perf_counter

from starlette.datastructures import Headers
from starlette.routing import Mount
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retinue.core.settings import Settings
from retinue.core.spans import WATCHERS, Span
from retinue.web.framework.probes import PROBE_PATHS

_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"))
_USABLE_ID = re.compile(r"[A-Za-z0-9_.-]{8,64}")
_WEBSOCKET_STATUS = {"websocket.accept": 101, "websocket.close": 403}
_NO_RESPONSE = 499  # As nginx has it: the client left first.


class RequestSpans:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._proxies = settings.trusted_proxies
        self._prefix = settings.path_prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        span = Span("request", request_id=f"req_{random.getrandbits(96):024x}")
        facts = span.facts
        if self._proxies and self._is_from_proxy(scope):
            headers = Headers(scope=scope)
            if _USABLE_ID.fullmatch(given := headers.get("x-request-id", "")):
                facts["request_id"] = given
            facts["traceparent"] = headers.get("traceparent")

        async def send_with_id(message: Message) -> None:
            if "status" not in facts:
                facts["status"] = message.get("status") or _WEBSOCKET_STATUS[message["type"]]
                facts["response_seconds"] = perf_counter() - span.started
                message["headers"] = [*message.get("headers", ()), (b"x-request-id", str(facts["request_id"]).encode())]
            await send(message)

        if WATCHERS:
            facts["is_probe"] = scope["path"].removeprefix(self._prefix) in PROBE_PATHS
        with span:
            try:
                await self._app(scope, receive, send_with_id)
            finally:
                if WATCHERS:
                    self._describe(span, scope)

    def _is_from_proxy(self, scope: Scope) -> bool:
        with suppress(ValueError, TypeError):
            address = ip_address(scope["client"][0])
            return any(address in network for network in self._proxies)
        return False

    def _describe(self, span: Span, scope: Scope) -> None:
        facts = span.facts
        method = scope.get("method", "GET")
        actor = scope["state"].get("actor")
        facts["method"] = method if method in _METHODS else "OTHER"
        facts["route"] = self._route(scope)
        facts["user_id"] = actor.user_id if actor else None
        if int(facts.setdefault("status", _NO_RESPONSE) or 0) >= 500:
            span.outcome = "error"

    def _route(self, scope: Scope) -> str:
        route = scope.get("route")
        if route is None:
            return "unrouted"  # Nothing is there, or the Guard has refused it.
        mount = scope.get("root_path", "").removeprefix(self._prefix)
        return f"{mount}/{{path}}" if isinstance(route, Mount) else f"{mount}{route.path_format}"
