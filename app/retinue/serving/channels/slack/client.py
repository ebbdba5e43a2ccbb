"""Slack's client, sending through the outbound policy."""

import asyncio
import json
import re
from collections.abc import Callable
from typing import Any

from slack_sdk.web import SlackResponse, WebClient

from retinue.flows.notices.posting import DeliveryError, raise_for_status
from retinue.serving.channels.protocol import Connection

_REVOKED = {"invalid_auth", "not_authed", "account_inactive", "token_revoked", "token_expired", "missing_scope"}
_PASSING = {"ratelimited", "rate_limited", "internal_error", "fatal_error", "service_unavailable", "request_timeout"}


class _Client(WebClient):
    def __init__(self, connection: Connection) -> None:
        super().__init__(connection.credentials.bot_token, connection.address)
        self._connection, self._loop = connection, asyncio.get_running_loop()

    def api_call(self, api_method: str, **request: Any) -> SlackResponse:
        return asyncio.run_coroutine_threadsafe(self._call(api_method, request), self._loop).result()

    async def _call(self, method: str, request: dict[str, Any]) -> SlackResponse:
        url, body = f"{self.base_url.rstrip('/')}/{method}", request.get("json") or request.get("params") or {}
        answer = await self._connection.post(url, json.dumps(body).encode(), {"Authorization": f"Bearer {self.token}"})
        raise_for_status("Slack", answer)
        try:
            data = dict(json.loads(answer.body))
        except (ValueError, TypeError, RecursionError):
            raise DeliveryError("The answer is not one of Slack's.", is_permanent=False) from None
        if not data.get("ok"):  # Slack reports most failures with status 200.
            error = word if re.fullmatch(r"[a-z_]{1,60}", word := str(data.get("error"))) else "an unknown error"
            cause = f"Slack answered with {error}."
            raise DeliveryError(cause, is_permanent=error not in _PASSING, is_gone=error in _REVOKED)
        return SlackResponse(
            client=self, http_verb="POST", api_url=url, req_args=request, data=data, headers={}, status_code=200
        )


async def call(connection: Connection, method: Callable[[WebClient], SlackResponse]) -> SlackResponse:
    """The SDK's methods block, and its asynchronous client needs aiohttp."""
    return await asyncio.to_thread(method, _Client(connection))
