"""Telegram's client, sending through the outbound policy."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from telegram import Bot, error
from telegram.request import BaseRequest, RequestData

from retinue.core.net.delivery import MAX_WAIT, DeliveryError, raise_for_status
from retinue.serving.channels.protocol import Connection

logging.getLogger("telegram").setLevel(logging.CRITICAL)  # It logs addresses, in which the token stands.


class _Request(BaseRequest):
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    @property
    def read_timeout(self) -> None:
        return None

    async def initialize(self) -> None:
        """No connection is kept."""

    shutdown = initialize

    async def do_request(
        self, url: str, method: str, request_data: RequestData | None = None, *_: Any, **__: Any
    ) -> tuple[int, bytes]:
        answer = await self._connection.post(url, json.dumps(request_data.parameters if request_data else {}).encode())
        if answer.status >= 500:
            raise_for_status("Telegram", answer)
        return answer.status, answer.body


@contextmanager
def bot_of(connection: Connection) -> Iterator[Bot]:
    request = _Request(connection)
    address = connection.address.rstrip("/")
    token = connection.credentials.bot_token
    try:
        yield Bot(token, f"{address}/bot", f"{address}/file/bot", request=request, get_updates_request=request)
    except error.RetryAfter as flood:
        wait: float | timedelta = flood.retry_after
        seconds = wait.total_seconds() if isinstance(wait, timedelta) else wait
        raise DeliveryError("Telegram asked to wait.", is_permanent=False, wait=min(seconds, MAX_WAIT)) from None
    except error.InvalidToken:
        raise DeliveryError("Telegram does not accept the token.", is_permanent=True, is_gone=True) from None
    except error.TelegramError as failure:
        if isinstance(failure.__cause__, DeliveryError):
            raise failure.__cause__ from None
        is_permanent = isinstance(failure, error.BadRequest | error.Forbidden | error.ChatMigrated)
        raise DeliveryError(f"Telegram answered: {failure.message}", is_permanent=is_permanent) from None
