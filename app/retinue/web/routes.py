from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from retinue.core import resources
from retinue.core.problems import Outage, Refused
from retinue.documents.schema import document_schema
from retinue.spec.config import NamedConfig
from retinue.web import (
    activity,
    adapter,
    agents,
    call_rules,
    catalog,
    catalog_drafts,
    channels,
    chat,
    document,
    editor,
    files,
    flow,
    groups,
    history,
    imports,
    inbox,
    key_owners,
    log,
    mcp,
    memory,
    models,
    notices,
    organisation,
    picker,
    presets,
    program_forms,
    programs,
    projects,
    proposals,
    publish,
    settings,
    sharing,
    sign_in,
    skills,
    specialists,
    suite_cases,
    suites,
    user_secrets,
    widget,
    work,
)
from retinue.web.errors import show_error
from retinue.web.guard import CONTENT_POLICY
from retinue.web.probes import PROBE_ROUTES
from retinue.web.visit import Pages, Visit

pages = Pages()


@pages.get("/schemas/agent.json")
async def agent_schema(visit: Visit) -> Response:
    return JSONResponse(NamedConfig.model_json_schema())


@pages.get("/schemas/document.json")
async def documents_schema(visit: Visit) -> Response:
    return JSONResponse(document_schema())


@pages.get("/graphiql")
async def graphiql(visit: Visit) -> Response:
    response = visit.render("graphiql.html")
    # GraphiQL embeds its fonts, and its dialogs add a style element.
    response.headers["Content-Security-Policy"] = f"{CONTENT_POLICY}; font-src data:; style-src 'self' 'unsafe-inline'"
    return response


class _Static(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "no-cache"  # Kept, but checked, so an upgrade shows at once.
        return response


# The editor comes last, since /agents/<id>/<tab> would match the others' paths.
_MODULES = (
    call_rules,
    catalog,
    catalog_drafts,
    groups,
    key_owners,
    sharing,
    imports,
    proposals,
    user_secrets,
    inbox,
    picker,
    presets,
    program_forms,
    sign_in,
    skills,
    specialists,
    suites,
    suite_cases,
    agents,
    channels,
    chat,
    document,
    history,
    work,
    organisation,
    activity,
    adapter,
    files,
    flow,
    log,
    mcp,
    memory,
    models,
    programs,
    projects,
    notices,
    publish,
    settings,
    widget,
    editor,
)

ROUTES: list[BaseRoute] = [
    Mount("/static", _Static(directory=resources.STATIC)),
    *PROBE_ROUTES,
    *pages.routes,
    *(route for module in _MODULES for route in module.pages.routes),
]
EXCEPTION_HANDLERS: dict[Any, Any] = {Refused: show_error, Outage: show_error, HTTPException: show_error}
