"""Turning refusals, outages and HTTP errors into responses."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from retinue.core.problems import STATUS, Code, Outage, Problem, Refused, TryLater
from retinue.serving.http import status_of
from retinue.web.framework.visit import Visit


async def show_error(request: Request, error: Exception) -> Response:
    """Answer with an error.

    A page's own requests get JSON, which the page shows at its fields, so that what was typed stays.
    """
    if isinstance(error, Refused | Outage):
        problems = error.problems
        status = STATUS[error.problems[0].code]
    else:
        assert isinstance(error, HTTPException)
        status = error.status_code
        missing = Problem(Code.NOT_FOUND, "There is no page at this address.")
        problems = [missing if status == 404 else Problem(Code.INVALID, error.detail)]
    headers: dict[str, str] = {}
    if isinstance(error, TryLater):
        status, headers = status_of(error)
    response = _response(request, problems, status)
    response.headers.update(headers)
    return response


def _response(request: Request, problems: list[Problem], status: int) -> Response:
    visit = Visit(request)
    if request.url.path == visit.url("graphql"):
        return JSONResponse(
            {"errors": [{"message": p.message, "extensions": {"code": p.code}} for p in problems]}, status
        )
    if visit.is_htmx:
        return JSONResponse({"problems": [problem.to_json() for problem in problems]}, status)
    return visit.render("error.html", status, problems=problems, status=status)
