"""The limits of a request's body, for a WebSocket."""

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode

from retinue.web.framework.guard import MAX_ANONYMOUS_BODY


class GuardedWebSocket(WebSocketsSansIOProtocol):
    """Takes little from a client that has not signed in.

    The app gets a message only when all of it is in memory, so the bytes are counted here, as they arrive. That holds
    only while compression is off. The app sets `actor` in the connection's state once it knows who is there.
    """

    _anonymous_bytes = 0

    def data_received(self, data: bytes) -> None:
        if hasattr(self, "scope") and not self.scope["state"].get("actor"):
            self._anonymous_bytes += len(data)
        if self._anonymous_bytes <= MAX_ANONYMOUS_BODY:
            super().data_received(data)
            return
        if self.handshake_complete and not self.close_sent:
            self.conn.fail(CloseCode.MESSAGE_TOO_BIG, f"The limit before signing in is {MAX_ANONYMOUS_BODY >> 10} KiB.")
            self.transport.write(b"".join(self.conn.data_to_send()))
        self.close_sent = True
        self.transport.close()
