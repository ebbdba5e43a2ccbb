"""A worker's only routes: health, readiness and metrics."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn
from starlette.applications import Starlette

from retinue.web.framework.probes import PROBE_ROUTES


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """They are the worker's, which goes on answering while it drains."""
        yield


@asynccontextmanager
async def answering_probes(listener: socket.socket, **state: object) -> AsyncIterator[None]:
    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[dict[str, object]]:
        yield state

    app = Starlette(routes=PROBE_ROUTES, lifespan=lifespan)
    server = _Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=2))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.should_exit = True
        await serving
