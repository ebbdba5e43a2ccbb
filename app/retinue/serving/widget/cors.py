"""Routes that pages of other origins call. None reads a cookie, so a page gains nothing that it did not send."""

from collections.abc import Awaitable, Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from retinue.core.problems import Refused
from retinue.serving.http import masking_outages, status_of
from retinue.serving.widget.visitors import ForeignOrigin

IDENTITY_HEADER = "Identity-Token"

Handler = Callable[[Request], Awaitable[Response]]


def cross_origin(method: str, path: str, handler: Handler) -> Route:
    async def endpoint(request: Request) -> Response:
        origin = request.headers.get("origin")
        if request.method == "OPTIONS":  # A preflight has no token, so the origin is judged with the request itself.
            allowed = {"Methods": method, "Headers": f"Authorization, Content-Type, {IDENTITY_HEADER}"}
            headers = {f"Access-Control-Allow-{name}": value for name, value in allowed.items()}
            response = Response(None, 204, headers | {"Access-Control-Max-Age": "7200"})
        else:
            try:
                with masking_outages():
                    response = await handler(request)
            except Refused as refused:
                response = JSONResponse({"problems": [p.to_json() for p in refused.problems]}, *status_of(refused))
                origin = None if isinstance(refused, ForeignOrigin) else origin
        response.headers["Vary"] = "Origin"
        if origin:
            response.headers["Access-Control-Allow-Origin"] = origin
            response.headers["Access-Control-Expose-Headers"] = "Retry-After, Speech-Parts"
        return response

    return Route(path, endpoint, methods=[method, "OPTIONS"], name=f"widget_{handler.__name__}")
