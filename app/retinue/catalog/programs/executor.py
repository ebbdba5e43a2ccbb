"""The one way to call a Program, of whatever kind. Whether the caller may is decided before."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pydantic_core import to_json

from retinue.catalog.entries import File, ToolResult
from retinue.catalog.programs.application_calls import call_application
from retinue.catalog.programs.builtin import BuiltIn
from retinue.catalog.programs.context import CallContext
from retinue.catalog.programs.loading import installed_sources, load
from retinue.catalog.programs.registry import Function, SavedApplication, definitions
from retinue.catalog.programs.sharing import current_file
from retinue.catalog.programs.signatures import Signature
from retinue.catalog.programs.threads import in_thread
from retinue.catalog.secrets.scrubbing import scrub_all
from retinue.core.data.canonical import Document
from retinue.core.data.schemas import schema_problems, with_defaults
from retinue.core.data.validation import storable
from retinue.core.db import Database
from retinue.core.problems import Code, Outage, Refused, Unanswered, refusal

MAX_RESULT = 50_000
_KEPT_OF_END = 10_000


async def call_program(context: CallContext, name: str, arguments: Document) -> ToolResult:
    """Call a Program, and return its result, which may be a failure.

    Cancellation, and whatever else is no `Exception`, passes through. The text is as the Program gave it. Whoever shows
    or stores it removes the secrets, as `presentable` does.
    """
    try:
        return await _call(context, name, arguments)
    except Refused as refused:
        return ToolResult(str(refused), is_error=True, unanswered=isinstance(refused, Unanswered))
    except Outage:
        raise
    except (Exception, SystemExit) as error:
        text = f"{name} failed with {type(error).__name__}: {error}".removesuffix(": ")
        return ToolResult(text, is_error=True, unanswered=_is_timeout(error))


def _is_timeout(error: BaseException) -> bool:
    """Tell whether a Program's own request got no answer.

    HTTP libraries share no class for that, but all use the word "Timeout".
    """
    names = [kind.__name__ for kind in type(error).__mro__]
    return any("Timeout" in name for name in names) and "ConnectTimeout" not in names


async def presentable(database: Database, result: ToolResult) -> ToolResult:
    # Secrets go first, since half of one would not be recognised.
    text = await database.read(scrub_all, result.text)
    return ToolResult(storable(_bounded(text)), result.is_error)


async def _call(context: CallContext, name: str, arguments: Document) -> ToolResult:
    definition = (await context.database.read(definitions)).get(name)
    if definition is None:
        raise refusal(Code.NOT_FOUND, f'There is no Program "{name}".')
    if isinstance(definition, SavedApplication):
        with _judging_arguments():
            # An argument that the schema doesn't declare is refused, unless it allows others.
            schema = {"unevaluatedProperties": False} | definition.tool.parameters
            if problems := schema_problems(schema, arguments):
                raise Refused(*problems)
        return await call_application(context, definition, with_defaults(schema, arguments))
    signature = definition.signature if isinstance(definition, BuiltIn) else await _signature(context, definition)
    with _judging_arguments():
        call = partial(signature.function, **signature.keywords(context, arguments))
    is_async = inspect.iscoroutinefunction(signature.function)
    try:
        async with context.stopwatch.limit(definition.timeout) as deadline:
            value = call() if is_async else await in_thread(call)
            return _as_result(await value if inspect.isawaitable(value) else value)
    except TimeoutError:
        if not deadline.expired():
            raise
        fate = "It was cancelled." if is_async else "It may still be running."
        raise Unanswered(f"{name} did not finish within {definition.timeout:g} seconds. {fate}") from None


@contextmanager
def _judging_arguments() -> Iterator[None]:
    try:
        yield
    except Refused as refused:
        raise refusal(Code.INVALID, f"The arguments are not valid.\n{refused}") from None


async def _signature(context: CallContext, function: Function) -> Signature:
    if function.is_file:
        source = await current_file(context.database, function.origin)
    elif function.origin in installed_sources():
        source = installed_sources()[function.origin]
    else:
        raise refusal(Code.UNAVAILABLE, f"The {function.origin} is not installed here.")
    loaded = await load(source)
    if signature := loaded.signatures.get(function.tool.name):
        return signature
    cause = f"failed to load. {loaded.error}" if loaded.error else f"no longer defines {function.tool.name}."
    raise refusal(Code.UNAVAILABLE, f"{function.origin} {cause}")


def _as_result(value: object) -> ToolResult:
    if isinstance(value, ToolResult):
        return value
    items = list(value) if isinstance(value, list | tuple) else [value]
    if files := tuple(item for item in items if isinstance(item, File)):
        texts = (_as_result(item).text for item in items if not isinstance(item, File))
        return ToolResult("\n".join(texts), files=files)
    return ToolResult(value if isinstance(value, str) else to_json(value, fallback=str).decode())


def _bounded(text: str) -> str:
    if len(text) <= MAX_RESULT:
        return text
    note = f"\n[{len(text) - MAX_RESULT:,} characters are left out here. The limit is {MAX_RESULT:,}.]\n"
    return text[: MAX_RESULT - _KEPT_OF_END] + note + text[-_KEPT_OF_END:]
