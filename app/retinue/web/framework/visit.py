"""One request to a page, with the few things that every handler does."""

from collections.abc import Awaitable, Callable
from functools import lru_cache, partial
from typing import Any, Concatenate, ParamSpec, TypeVar
from urllib.parse import quote, urlencode

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Route

from retinue.core.actor import Actor, Permission
from retinue.core.db import Database, Session
from retinue.core.db.paging import Window
from retinue.core.problems import Code, refusal
from retinue.web.framework.guard import MAX_BODY
from retinue.web.framework.rendering import TEMPLATES
from retinue.wiring import Installation

P = ParamSpec("P")
T = TypeVar("T")

_quoted = lru_cache(1024)(partial(quote, safe=""))


class Visit:
    form = FormData()

    def __init__(self, request: Request) -> None:
        self.request = request
        self.actor: Actor = request.state.actor  # None only on the sign-in pages, which don't use it.
        self.installation: Installation = request.state.installation
        self.database: Database = self.installation.database
        self.path = request.path_params
        self.query = request.query_params
        self.is_htmx = "hx-request" in request.headers

    async def read(self, service: Callable[Concatenate[Session, Actor, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.database.read(service, self.actor, *args, **kwargs)

    async def write(self, service: Callable[Concatenate[Session, Actor, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.database.write(service, self.actor, *args, **kwargs)

    def text(self, name: str) -> str:
        """Return a value of the form, or else of the query."""
        value = self.form.get(name, self.query.get(name, ""))
        return value if isinstance(value, str) else ""

    def number(self, name: str, default: int | None = None) -> int:
        try:
            return default if default is not None and not self.text(name) else int(self.text(name))
        except ValueError:
            raise refusal(Code.INVALID, "Must be a whole number.", name) from None

    @property
    def expected_revision(self) -> int:
        if not self.text("expected_revision"):
            raise refusal(Code.PRECONDITION_REQUIRED, "The change does not say which revision it expects.")
        return self.number("expected_revision")

    @property
    def window(self) -> Window:
        return Window(after=self.text("cursor"))

    @property
    def address(self) -> str:
        """Where this installation is, for use outside the browser."""
        public = self.database.settings.public_url
        return str(public or self.request.base_url).rstrip("/")

    def url(self, *steps: object, **query: object) -> str:
        path = "/".join([_quoted(str(step)) for step in steps])
        parameters = urlencode({name: value for name, value in query.items() if value}) if query else ""
        return f"{self.database.settings.path_prefix}/{path}?{parameters}".removesuffix("?")

    def html(self, template: str, /, **context: Any) -> str:
        agent = context.get("agent") or getattr(context.get("memory"), "agent", None)
        read_only = context.get("read_only") or getattr(agent, "read_only", False)

        def may(permission: str, here: bool = True) -> bool:
            """Tell whether the user has the permission.

            With `here`, the shares of the agent that the page is about count too.
            """
            if here and read_only and permission == "EDIT":
                return False
            return bool(self.actor) and self.actor.may(Permission[permission])

        return TEMPLATES.get_template(template).render(context, visit=self, url=self.url, actor=self.actor, may=may)

    def render(self, template: str, status: int = 200, /, **context: Any) -> Response:
        return HTMLResponse(self.html(template, **context), status)

    def dialog(self, template: str, status: int = 200, /, **context: Any) -> Response:
        headers = {"HX-Retarget": "#dialog", "HX-Reswap": "innerHTML"}
        return HTMLResponse(self.html(template, **context), status, headers)

    def redirect(self, *steps: object, **query: object) -> Response:
        url = self.url(*steps, **query)
        return Response(headers={"HX-Redirect": url}) if self.is_htmx else RedirectResponse(url, 303)


Handler = Callable[[Visit], Awaitable[Response]]


class Pages:
    """Collects the routes of one module."""

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix
        self.routes: list[Route] = []

    def get(self, path: str = "") -> Callable[[Handler], Handler]:
        return self._register("GET", path)

    def post(self, path: str = "") -> Callable[[Handler], Handler]:
        return self._register("POST", path)

    def _register(self, method: str, path: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            async def endpoint(request: Request) -> Response:
                visit = Visit(request)
                async with request.form(max_part_size=MAX_BODY, max_files=2_000, max_fields=10_000) as visit.form:
                    return await handler(visit)

            self.routes.append(Route(self.prefix + path, endpoint, methods=[method], name=handler.__name__))
            return handler

        return register
