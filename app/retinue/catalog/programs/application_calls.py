"""Calling an application: its command, or its HTTP operation."""

import json
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote, urlencode

from retinue.catalog.entries import ToolResult
from retinue.catalog.programs.commands import run_in
from retinue.catalog.programs.context import CallContext
from retinue.catalog.programs.placeholders import as_text, fill_command, fill_url, names_in
from retinue.catalog.programs.registry import SavedApplication
from retinue.catalog.secrets.scrubbing import MIN_SCRUBBED, scrub
from retinue.catalog.secrets.store import reveal
from retinue.core.canonical import Document
from retinue.core.outbound import fetch
from retinue.core.problems import Code, refusal


async def call_application(context: CallContext, saved: SavedApplication, arguments: Document) -> ToolResult:
    if not saved.application.command:
        return await _request(context, saved, arguments)
    argv, stdin = fill_command(saved.application.command, arguments), json.dumps(arguments).encode()
    with nullcontext(context.cwd) if context.cwd else TemporaryDirectory(ignore_cleanup_errors=True) as cwd:
        return (await run_in(context.database, context.surroundings, argv, Path(cwd), saved.timeout, stdin)).result()


async def _request(context: CallContext, saved: SavedApplication, arguments: Document) -> ToolResult:
    template, method = saved.application.url, saved.application.method
    assert template
    url, content = fill_url(template, arguments).partition("#")[0], None
    rest = {name: value for name, value in arguments.items() if name not in names_in(template)}
    sealed = await context.database.read(
        lambda session: {header: reveal(session, secret).strip() for header, secret in saved.headers.items()}
    )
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
    tokens = [value.split(maxsplit=1)[1] for value in sealed.values() if " " in value]
    text = scrub(answer.text, (token for token in tokens if len(token) >= MIN_SCRUBBED))
    if answer.status >= 300:
        return ToolResult(f"HTTP {answer.status}\n{text}".strip(), is_error=True)
    return ToolResult(text or f"HTTP {answer.status}")


def _query(arguments: Document) -> str:
    pairs = [
        (name, as_text(item))
        for name, value in arguments.items()
        for item in (value if isinstance(value, list) else [value])
        if item is not None
    ]
    return urlencode(pairs, quote_via=quote)
