"""Serving under the path of the public address, whether or not a proxy has stripped that."""

from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.responses import RedirectResponse
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Receive, Scope, Send


def is_ambiguous(prefix: str, routes: Iterable[BaseRoute]) -> bool:
    """Tell whether the prefix is also how some of our own paths begin.

    Under the prefix /agents, the path /agents/general is one page if a proxy has stripped the prefix, and another if
    not.
    """
    paths = (getattr(route, "path", "") for route in routes)
    return any(f"{path}/".startswith(f"/{prefix.split('/')[1]}/") for path in paths)


class Prefix:
    """Middleware that sets `root_path` to the prefix, and makes `path` begin with it."""

    def __init__(self, app: ASGIApp, prefix: str, routes: Iterable[BaseRoute]) -> None:
        self._app = app
        self._prefix = prefix
        self._is_ambiguous = is_ambiguous(prefix, routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        prefix = self._prefix
        if scope["type"] != "lifespan":
            scope["root_path"] = prefix
            if self._is_stripped(scope):
                scope["path"] = prefix + scope["path"]
            elif scope["path"] == prefix and scope["type"] == "http":
                app = RedirectResponse(f"{prefix}/?{scope['query_string'].decode('latin-1')}".removesuffix("?"))
        await app(scope, receive, send)

    def _is_stripped(self, scope: Scope) -> bool:
        if not f"{scope['path']}/".startswith(f"{self._prefix}/"):
            return True
        return self._is_ambiguous and Headers(scope=scope).get("x-forwarded-prefix", "").rstrip("/") == self._prefix
