"""Telling the database when a client has left, so that its slow reads stop."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from retinue.core.db.interrupting import Client


class StopsWhenLeft:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":  # A WebSocket that closes cancels its own operations.
            await self._app(scope, receive, send)
            return
        client = Client()

        async def until_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async def receive_body() -> Message:
            message = await receive()
            if not message.get("more_body"):  # Listening any earlier would take the body from its reader.
                client.until_gone = until_gone
            return message

        if scope["method"] in ("GET", "HEAD"):
            client.until_gone = until_gone
        with client:
            await self._app(scope, receive_body, send)
