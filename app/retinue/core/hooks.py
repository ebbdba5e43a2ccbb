"""How a package calls one that ranks above it, where no caller could pass the function in.

The lower package declares a hook in its `hooks.py`, and `wiring/hooks.py` plugs one function into it.
"""

from collections.abc import Callable
from typing import Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Hook(Generic[P, T]):
    def __init__(self) -> None:
        self._function: Callable[P, T] | None = None

    def plug(self, function: Callable[P, T]) -> None:
        self._function = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        if self._function is None:  # Doing nothing would silently skip a check.
            raise RuntimeError("Nothing is plugged into this hook. Import retinue.wiring first.")
        return self._function(*args, **kwargs)
