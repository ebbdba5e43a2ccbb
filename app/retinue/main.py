from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Any, cast

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Route, WebSocketRoute
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from retinue import wiring
from retinue.core.db import Database
from retinue.core.settings import Settings
from retinue.serving.routes import PUBLIC_ROUTES
from retinue.web.guard import Guard
from retinue.web.routes import EXCEPTION_HANDLERS, ROUTES
from retinue_graph.endpoint import Endpoint


def create_app(
    settings: Settings, database: Database | None = None, url: str | None = None, takes_runs: bool = True
) -> Starlette:
    """`database` is for a caller that has opened it already, and `url` is where the app will listen."""

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[dict[str, wiring.Installation]]:
        with nullcontext(database) if database else wiring.open_database(settings) as opened:
            async with wiring.as_server(opened, url, takes_runs) as installation:
                yield {"installation": installation}

    graphql = Endpoint()
    return Starlette(
        routes=[Route("/graphql", graphql), WebSocketRoute("/graphql", graphql), *PUBLIC_ROUTES, *ROUTES],
        middleware=[
            Middleware(cast(Any, ProxyHeadersMiddleware), [str(network) for network in settings.trusted_proxies]),
            Middleware(Guard, settings=settings),
        ],
        exception_handlers=EXCEPTION_HANDLERS,
        lifespan=lifespan,
    )
