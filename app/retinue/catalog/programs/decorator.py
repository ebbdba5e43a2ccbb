"""`@program`, which marks a function and leaves it as it is."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import MethodType
from typing import Any, TypeVar, overload

from retinue.catalog.entries import Risk
from retinue.catalog.programs.names import checked_name

DEFAULT_TIMEOUT = 60
MAX_TIMEOUT = 3_600
_MARK = "__retinue_program__"

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Declaration:
    name: str
    risk: Risk
    description: str | None
    timeout: float
    agentic: bool = False  # A method of an Agent.


@overload
def program(function: F, /) -> F: ...


@overload
def program(
    *, name: str | None = None, risk: str = "write", description: str | None = None, timeout: float = DEFAULT_TIMEOUT
) -> Callable[[F], F]: ...


def program(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    risk: str = "write",
    description: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> F | Callable[[F], F]:
    """Make a typed function, sync or async, a Program.

    Args:
        name: By default the function's.
        risk: "read", "write" or "destructive".
        description: By default the docstring, up to its sections.
        timeout: In seconds.
    """
    if risk not in tuple(Risk):
        raise ValueError(f'risk is "read", "write" or "destructive", not {risk!r}.')
    if not 0 < timeout <= MAX_TIMEOUT:
        raise ValueError(f"timeout is above 0 and at most {MAX_TIMEOUT:,} seconds.")

    def mark(function: F) -> F:
        if not inspect.isfunction(inspect.unwrap(function)):
            raise TypeError('@program goes on a function, and takes its options by name: @program(name="…").')
        setattr(function, _MARK, Declaration(checked_name(name or function.__name__), Risk(risk), description, timeout))
        return function

    return mark if function is None else mark(function)


def agentic_program(method: F, **options: Any) -> F:
    """`@program`, for a method of an Agent. It is a Program once it is bound."""
    program(**options)(method)
    setattr(method, _MARK, replace(getattr(method, _MARK), agentic=True))
    return method


def declaration_of(value: object) -> Declaration | None:
    if type(value) is MethodType:
        value = value.__func__
    # Looked up statically, since a module may hold proxies that act on any attribute.
    found = inspect.getattr_static(value, _MARK, None)
    return found if isinstance(found, Declaration) else None
