"""What supervisors, load balancers and Prometheus ask. A worker answers these too."""

import asyncio
import hmac
from collections.abc import Callable
from typing import TypeVar

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from retinue.core.db import Session
from retinue.runtime.worker.backlog import read_backlog

T = TypeVar("T")

DATABASE_SECONDS = 3


async def health(_: Request) -> Response:
    """Answer that the process is alive.

    This does not ask the database: a restart would not bring that back, and would interrupt every run.
    """
    return JSONResponse({"status": "ok"})


async def readiness(request: Request) -> Response:
    if request.state.installation.draining:
        return JSONResponse({"status": "draining"}, 503)
    if await _read(request, _ping) is None:
        return JSONResponse({"status": "no_database"}, 503)
    return JSONResponse({"status": "ok"})


async def metrics(request: Request) -> Response:
    installation = request.state.installation
    token = installation.database.settings.metrics_token
    if token is None:
        return PlainTextResponse("Metrics are off. Set RETINUE_METRICS_TOKEN to have them.", 404)
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(
        given.encode("latin-1"), token.get_secret_value().encode()
    ):
        return PlainTextResponse(
            "Send the metrics token as `Authorization: Bearer`.", 401, {"WWW-Authenticate": "Bearer"}
        )
    text = request.state.metrics.exposition(await _read(request, read_backlog), installation.draining)
    return Response(text, media_type="text/plain; version=0.0.4")


def _ping(session: Session) -> int:
    return int(session.run(select(1)).scalar_one())


async def _read(request: Request, work: Callable[[Session], T]) -> T | None:
    """Return the result of a read, or None if the database fails or stalls."""
    try:
        async with asyncio.timeout(DATABASE_SECONDS):
            result: T = await request.state.installation.database.read(work)
    except (SQLAlchemyError, TimeoutError):
        return None
    return result


PROBE_ROUTES = [Route("/healthz", health), Route("/readyz", readiness), Route("/metrics", metrics)]
PROBE_PATHS = frozenset(route.path for route in PROBE_ROUTES)
