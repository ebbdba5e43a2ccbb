"""An admin's OAuth sign-in. The SDK's flow waits in one process, and gets the browser's answer from the database."""

import asyncio
import json
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qs

from sqlalchemy import delete, update
from sqlmodel import col

from retinue.catalog.mcp.failures import Failure
from retinue.catalog.mcp.grants import Signer
from retinue.catalog.mcp.pool import McpPool
from retinue.catalog.mcp.setup import administered, refresh_server
from retinue.catalog.mcp.tables import SignIn
from retinue.catalog.mcp.target import Target, read_target
from retinue.core import clock
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import text_hash
from retinue.core.db import Database, Session
from retinue.core.problems import Code, refusal

SIGN_IN_SECONDS = 600
EXCHANGE_SECONDS = 60
_POLL_SECONDS = 0.25
_PLACE = "an OAuth answer"
_LAPSED = "This sign-in has expired, or is not yours. Start it again from the server's page."


async def begin_sign_in(pool: McpPool, actor: Actor, server_id: str, callback_url: str) -> str:
    """Start a sign-in to the server, and return where to send the browser."""
    server = await administered(pool, actor, server_id)
    if server.url is None:
        raise refusal(Code.INVALID, "Only a server with an address can use OAuth.")
    flow = _Flow(pool, actor, await pool.database.read(read_target, server_id))
    task = pool.spawn(flow.run(callback_url))
    waits: list[asyncio.Future[Any]] = [task, flow.address]
    await asyncio.wait(waits, timeout=server.connect_timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
    if flow.address.done():
        return flow.address.result()
    if task.cancel():
        raise refusal(Code.UNAVAILABLE, "The server did not answer in time.")
    raise refusal(Code.UNAVAILABLE, task.result() or "The server does not ask for a sign-in.")


async def finish_sign_in(pool: McpPool, actor: Actor, answer: dict[str, str]) -> str:
    """Complete a sign-in, and return the server's id. `answer` is the query with which the browser came back."""
    key = text_hash(answer.get("state", ""))
    await pool.database.write(_answer, actor, key, answer)
    try:
        async with asyncio.timeout(EXCHANGE_SECONDS):
            row = await _until(pool.database, key, lambda row: row.finished)
    except (TimeoutError, Failure):
        raise refusal(Code.UNAVAILABLE, "The sign-in was interrupted. Start it again.") from None
    finally:
        await pool.database.write(_forget, key)
    if row.error:
        raise refusal(Code.UNAVAILABLE, row.error)
    return (await refresh_server(pool, actor, row.server_id)).id


class _Flow:
    def __init__(self, pool: McpPool, actor: Actor, target: Target) -> None:
        self._pool = pool
        self._database = pool.database
        self._actor = actor
        self._target = target
        self._key = ""
        self._denial: str | None = None
        self.address = asyncio.Future[str]()

    async def run(self, callback_url: str) -> str | None:
        """Carry out the sign-in, and return why it failed, if it did."""
        signer = Signer(self._actor, callback_url, self._send_to, self._answer)
        error = None
        try:
            connection = await self._pool.connect(self._target, SIGN_IN_SECONDS, signer)
            try:
                await connection.list_tools()  # Some servers ask for the sign-in only here.
            finally:
                connection.close()
        except Failure as failure:
            error = self._denial or str(failure)
        await self._database.write(_finish, self._key, error)
        return error

    async def _send_to(self, url: str) -> None:
        if self.address.done():
            raise Failure("The server did not accept the token that it had just issued.")
        self._key = text_hash(parse_qs(url.rpartition("?")[2])["state"][0])
        await self._database.write(_start, self._actor, self._key, self._target.id)
        self.address.set_result(url)

    async def _answer(self) -> dict[str, str]:
        row = await _until(self._database, self._key, lambda row: row.sealed_answer is not None)
        answer: dict[str, str] = json.loads(self._database.keyring.open(str(row.sealed_answer), _PLACE))
        if "code" not in answer:
            self._denial = f"The sign-in was refused: {answer.get('error', 'no reason given')[:200]!r}."
            raise Failure(self._denial)
        return answer


async def _until(database: Database, key: str, condition: Callable[[SignIn], bool]) -> SignIn:
    while row := await database.read(lambda session: session.get(SignIn, key)):
        if condition(row):
            return row
        await asyncio.sleep(_POLL_SECONDS)
    raise Failure(_LAPSED)


def _start(session: Session, actor: Actor, key: str, server_id: str) -> None:
    session.run(delete(SignIn).where(col(SignIn.expires_at) < clock.now()))
    expires_at = clock.now() + timedelta(seconds=SIGN_IN_SECONDS)
    session.add(SignIn(state_hash=key, server_id=server_id, user_id=actor.user_id, expires_at=expires_at))


def _answer(session: Session, actor: Actor, key: str, answer: dict[str, str]) -> None:
    actor.require(Permission.ADMINISTER)
    waiting = update(SignIn).where(
        col(SignIn.state_hash) == key,
        col(SignIn.user_id) == actor.user_id,
        col(SignIn.expires_at) > clock.now(),
        col(SignIn.sealed_answer).is_(None),
    )
    if not session.run(
        waiting.values(sealed_answer=session.database.keyring.seal(json.dumps(answer), _PLACE))
    ).rowcount:
        raise refusal(Code.NOT_FOUND, _LAPSED)


def _finish(session: Session, key: str, error: str | None) -> None:
    session.run(update(SignIn).where(col(SignIn.state_hash) == key).values(finished=True, error=error))


def _forget(session: Session, key: str) -> None:
    session.run(delete(SignIn).where(col(SignIn.state_hash) == key))
