"""The methods that an Agent's `method_options` name: each has a scope, and may be a Program."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic_core import to_json

from retinue.catalog.programs.decorator import agentic_program
from retinue.core.data.validation import did_you_mean
from retinue.resolver.resolution import Selection
from retinue.runtime.code_runs.direct import Direct
from retinue.runtime.code_runs.methods import MethodRun
from retinue.runtime.code_runs.scope import CodeContext, RunStarter, current_scope, within
from retinue.runtime.tables import RunStatus
from retinue.sdk.bridge import do, do_async
from retinue.sdk.engine import current_caller, current_caller_async

_OPTIONS = ("tool", "name", "description", "risk", "timeout")
_PLAIN = "__retinue_method__"

Own = Callable[[Any], Selection | None]


def scope_methods(cls: type, own: Own) -> None:
    """A method keeps the options that a base class gave it, also where it is overridden."""
    named: dict[str, Mapping[str, Any]] = {}
    for base in reversed(cls.__mro__):
        named |= vars(base).get("method_options", {})
    for name, options in named.items():
        where = f"{cls.__name__}.method_options[{name!r}]"
        found = inspect.getattr_static(cls, name, None)
        method = getattr(found, _PLAIN, found)
        if not inspect.isfunction(method):
            raise TypeError(f"{where} names no plain method.{did_you_mean(name, set(dir(cls)) - {name})}")
        if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
            raise TypeError(f"{where} names a method that yields. It must return its result.")
        for unknown in options.keys() - _OPTIONS:
            raise TypeError(f'{where} has no option "{unknown}".{did_you_mean(unknown, _OPTIONS)}')
        scoped = _scoped(method, f"{cls.__name__}.{name}", own)
        declared = {option: value for option, value in options.items() if option != "tool"}
        if options.get("tool"):
            agentic_program(scoped, **{"name": name} | declared)
        elif declared:
            raise TypeError(f'{where} has options for a Program, and so needs "tool": True.')
        setattr(cls, name, scoped)


def _scoped(method: Callable[..., Any], name: str, own: Own) -> Callable[..., Any]:
    def scope_of(agent: object, caller: RunStarter) -> tuple[CodeContext, MethodRun | None]:
        ambient = own(agent) or current_scope().ambient
        run = MethodRun(caller, name, ambient) if isinstance(caller, Direct) else None
        return CodeContext(run or caller, ambient), run

    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        scope, run = scope_of(self, current_caller())
        try:
            with within(scope):
                outcome = method(self, *args, **kwargs)
        except BaseException as error:
            if run:
                do(_failure(run, error))
            raise
        if run:
            do(_success(run, outcome))
        return outcome

    async def call_async(self: object, /, *args: Any, **kwargs: Any) -> Any:
        scope, run = scope_of(self, await current_caller_async())
        try:
            with within(scope):
                outcome = await method(self, *args, **kwargs)
        except BaseException as error:
            if run:
                await do_async(_failure(run, error))
            raise
        if run:
            await do_async(_success(run, outcome))
        return outcome

    scoped = functools.wraps(method)(call_async if inspect.iscoroutinefunction(method) else call)
    setattr(scoped, _PLAIN, method)
    return scoped


def _success(run: MethodRun, outcome: object) -> Callable[[RunStarter], Awaitable[None]]:
    try:
        text = outcome if isinstance(outcome, str) else to_json(outcome, fallback=str).decode()
    except ValueError:  # It has bytes that are no text, or holds itself.
        text = repr(outcome)
    return lambda _: asyncio.shield(run.end(RunStatus.SUCCEEDED, text))


def _failure(run: MethodRun, error: BaseException) -> Callable[[RunStarter], Awaitable[None]]:
    if isinstance(error, KeyboardInterrupt | asyncio.CancelledError):
        return lambda _: asyncio.shield(run.end(RunStatus.CANCELLED, ""))
    return lambda _: asyncio.shield(run.end(RunStatus.FAILED, f"The method raised {type(error).__name__}: {error}"))
