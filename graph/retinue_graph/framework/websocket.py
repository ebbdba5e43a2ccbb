"""The messages of a WebSocket, held to the limits of a request's body."""

import json
from collections.abc import AsyncGenerator

from starlette.status import WS_1009_MESSAGE_TOO_BIG
from starlette.websockets import WebSocketState
from strawberry.asgi import ASGIWebSocketAdapter
from strawberry.http.exceptions import NonJsonMessageReceived, NonTextMessageReceived

from retinue_graph.framework.limits import TOO_MANY_VALUES, has_too_many_values


class LimitedMessages(ASGIWebSocketAdapter):
    async def iter_json(self, *, ignore_parsing_errors: bool = False) -> AsyncGenerator[object, None]:
        while self.ws.application_state != WebSocketState.DISCONNECTED:
            received = await self.ws.receive()
            if received["type"] == "websocket.disconnect":
                return
            text = received.get("text")
            if text is None:
                raise NonTextMessageReceived
            if has_too_many_values(text.encode()):
                await self.close(WS_1009_MESSAGE_TOO_BIG, TOO_MANY_VALUES)
                return
            try:
                message = json.loads(text)
            except (ValueError, RecursionError):
                raise NonJsonMessageReceived from None
            yield message if isinstance(message, dict) else {}  # Strawberry refuses a message that has no type.
