"""Calling an application: its command, or its HTTP operation."""

import json
from contextlib import nullcontext
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urlencode

from retinue.catalog.entries import ToolResult
from retinue.catalog.programs.commands import run_in
from retinue.catalog.programs.context import CallContext
from retinue.catalog.programs.placeholders import as_text, fill_command, fill_url, names_in
from retinue.catalog.programs.registry import SavedApplication
from retinue.catalog.secrets.scrubbing import all_values, echoes_of, scrub
from retinue.catalog.secrets.store import reveal
from retinue.core.data.canonical import Document
from retinue.core.net.outbound import fetch
from retinue.core.problems import Code, refusal


async def call_application(context: CallContext, saved: SavedApplication, arguments: Document) -> ToolResult:
    if not saved.application.command:
        return await _request(context, saved, arguments)
    held = await _revealed(context, saved.sealed)
    argv = fill_command(saved.application.command, arguments, held)
    stdin = json.dumps(arguments).encode()
    with nullcontext(context.cwd) if context.cwd else TemporaryDirectory(ignore_cleanup_errors=True) as cwd:
        result = (await run_in(context.database, context.surroundings, argv, Path(cwd), saved.timeout, stdin)).result()
    # An error may quote the command, so even its doubtful values are taken out.
    return replace(result, text=scrub(result.text, echoes_of(held.values()))) if result.is_error else result


async def _request(context: CallContext, saved: SavedApplication, arguments: Document) -> ToolResult:
    template = saved.application.url
    method = saved.application.method
    assert template
    held = await _revealed(context, saved.sealed)
    url = fill_url(template, arguments, held).partition("#")[0]
    content = None
    rest = {name: value for name, value in arguments.items() if name not in names_in(template)}
    sealed = {header: value.strip() for header, value in (await _revealed(context, saved.headers)).items()}
    headers = {header.lower(): value for header, value in sealed.items()}
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise refusal(Code.INVALID, "The secret of one of its headers is not one line of ASCII characters.")
    if method not in ("GET", "DELETE"):
        content = json.dumps(rest).encode()
        headers.setdefault("content-type", "application/json")
    elif query := _query(rest):
        url += f"{'&' if '?' in url else '?'}{query}"
    answer = await fetch(
        context.database.settings,
        url,
        method=method,
        headers=headers,
        content=content,
        seconds=saved.timeout,
        set_by_admin=True,
    )
    # A service may echo a token without the "Bearer" that its secret starts with.
    secrets = await context.database.read(all_values)
    tokens = [value.split(maxsplit=1)[1] for value in sealed.values() if " " in value and value in secrets]
    text = scrub(answer.text, echoes_of(tokens))
    if answer.status >= 300:
        return ToolResult(
            f"HTTP {answer.status}\n{scrub(text, echoes_of(held.values()))}".strip(),
            is_error=True,
            unanswered=answer.status == HTTPStatus.GATEWAY_TIMEOUT,
        )
    return ToolResult(text or f"HTTP {answer.status}")


async def _revealed(context: CallContext, secrets: dict[str, str]) -> dict[str, str]:
    return await context.database.read(lambda session: {key: reveal(session, name) for key, name in secrets.items()})


def _query(arguments: Document) -> str:
    pairs = [
        (name, as_text(item))
        for name, value in arguments.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return urlencode(pairs, quote_via=quote)
