"""Completions, their chunks, models and errors, in OpenAI's shapes."""

import json
from collections.abc import AsyncIterator

from retinue.core import clock
from retinue.core.data.canonical import Document
from retinue.core.problems import Refused
from retinue.serving.callers import Published
from retinue.serving.http import status_of
from retinue.serving.openai.exchange import Exchange

_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


def model_of(published: Published) -> Document:
    created = int(published.live.created_at.timestamp())
    return {"id": published.agent.id, "object": "model", "created": created, "owned_by": "retinue"}


async def completion(exchange: Exchange) -> Document:
    message = {"role": "assistant", "content": await exchange.whole(), "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish_reason(exchange)}
    return _head(exchange, "chat.completion") | {"choices": [choice], "usage": _usage(exchange)}


async def chunks(exchange: Exchange, with_usage: bool) -> AsyncIterator[str]:
    head = _head(exchange, "chat.completion.chunk") | ({"usage": None} if with_usage else {})

    def chunk(delta: Document, finish_reason: str | None = None) -> str:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return json.dumps(head | {"choices": [choice]})

    yield chunk({"role": "assistant", "content": ""})
    try:
        async for text in exchange.pieces():
            yield chunk({"content": text})
    except Refused as refused:
        yield json.dumps(error_of(refused))
        return
    yield chunk({}, _finish_reason(exchange))
    if with_usage:
        yield json.dumps(head | {"choices": [], "usage": _usage(exchange)})
    yield "[DONE]"


def error_of(refused: Refused) -> Document:
    problem = refused.problems[0]
    (status, _) = status_of(refused)
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    code = "model_not_found" if (status, problem.path) == (404, "model") else _CODES.get(status, problem.code.lower())
    return {"error": {"message": str(refused), "type": kind, "param": problem.path, "code": code}}


def _head(exchange: Exchange, kind: str) -> Document:
    """The id leads to the run. A turn that pauses has several replies, so the sequence tells them apart."""
    return {
        "id": f"chatcmpl-{exchange.turn.run_id}-{exchange.seen or 0}",
        "object": kind,
        "created": int(clock.now().timestamp()),
        "model": exchange.caller.published.agent.id,
    }


def _finish_reason(exchange: Exchange) -> str:
    return "length" if exchange.turn.truncated else "stop"


def _usage(exchange: Exchange) -> Document:
    sent, received = exchange.tokens
    return {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
