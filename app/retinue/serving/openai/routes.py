"""`/v1`: an agent as a model, for whoever holds one of its `invoke` keys."""

import asyncio
from collections.abc import Awaitable, Callable

from sse_starlette import EventSourceResponse
from starlette.background import BackgroundTask
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route

from retinue.core.actor import Entry
from retinue.core.problems import Code, Refused, refusal
from retinue.serving import own_memory
from retinue.serving.callers import Caller, key_holder
from retinue.serving.http import ANY_ORIGIN, LEFT_OUT_HEADER, address_of, host_of, json_of, masking_outages, status_of
from retinue.serving.openai import replies
from retinue.serving.openai.exchange import Exchange, begin
from retinue.serving.openai.history import History
from retinue.serving.openai.request import read_request

Handler = Callable[[Request, Caller], Awaitable[Response]]


async def list_models(_: Request, caller: Caller) -> Response:
    return JSONResponse({"object": "list", "data": [replies.model_of(caller.published)]})


async def get_model(request: Request, caller: Caller) -> Response:
    _check_model(caller, request.path_params["model"])
    return JSONResponse(replies.model_of(caller.published))


async def complete(request: Request, caller: Caller) -> Response:
    asked = read_request(await json_of(request))
    _check_model(caller, asked.model)
    caller = caller.asking_for(asked.end_user)
    exchange = await begin(host_of(request), caller, History.of(caller, asked), asked.metadata)
    headers = {LEFT_OUT_HEADER: str(exchange.left_out)} if exchange.left_out else {}
    if not asked.stream:
        return await _unless_gone(request, exchange, headers)
    chunks = replies.chunks(exchange, bool(asked.stream_options and asked.stream_options.include_usage))
    return EventSourceResponse(chunks, headers=headers, sep="\n", background=BackgroundTask(exchange.close))


async def list_memory(request: Request, caller: Caller) -> Response:
    after = request.query_params.get("after")
    return JSONResponse(
        await host_of(request).database.read(own_memory.list_entries, caller, _person(request, caller), after)
    )


async def forget(request: Request, caller: Caller) -> Response:
    person_id = _person(request, caller)
    await host_of(request).database.write(own_memory.forget_entry, caller, person_id, request.path_params["id"])
    return Response(None, 204)


def _person(request: Request, caller: Caller) -> str:
    if end_user := caller.asking_for(request.query_params.get("user")).end_user:
        return end_user.id
    raise refusal(Code.INVALID, "Name the person with `?user=`, as in their chat completions.", "user")


async def elsewhere(*_: object) -> Response:
    raise refusal(Code.NOT_FOUND, "Only /v1/models, /v1/chat/completions and /v1/memory are served.")


async def _unless_gone(request: Request, exchange: Exchange, headers: dict[str, str]) -> Response:
    # With the body read, all that can still be received is that the client has hung up.
    answer = asyncio.create_task(replies.completion(exchange))
    gone = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([answer, gone], return_when=asyncio.FIRST_COMPLETED)
        return JSONResponse(answer.result(), 200, headers) if answer.done() else Response(status_code=499)
    finally:
        answer.cancel()
        gone.cancel()
        await exchange.close()


def _check_model(caller: Caller, model: str) -> None:
    if model != (own := caller.published.agent.id):
        raise refusal(Code.NOT_FOUND, f'This key has only the model "{own}".', "model")


def _route(path: str, handler: Handler, *methods: str) -> Route:
    async def endpoint(request: Request) -> Response:
        authorization = request.headers.get("authorization", "")
        database = host_of(request).database
        try:
            with masking_outages():
                caller = await database.read(key_holder, authorization, Entry.OPENAI, address_of(request))
                return await handler(request, caller)
        except Refused as refused:
            status, headers = status_of(refused)
            if status == 502:  # OpenAI's clients would ask again by themselves, and the run may have had effects.
                headers["X-Should-Retry"] = "false"
            return JSONResponse(replies.error_of(refused), status, headers)

    return Route(path, endpoint, methods=methods, name=handler.__name__)


_ROUTES = [
    _route("/models", list_models, "GET"),
    _route("/models/{model:path}", get_model, "GET"),
    _route("/chat/completions", complete, "POST"),
    _route("/memory", list_memory, "GET"),
    _route("/memory/{id}", forget, "DELETE"),
    _route("/{rest:path}", elsewhere, "GET", "POST", "PUT", "PATCH", "DELETE"),
]
ROUTES: list[BaseRoute] = [Mount("/v1", routes=_ROUTES, middleware=[ANY_ORIGIN])]
