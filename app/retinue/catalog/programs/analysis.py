"""What a function's text shows, without running it."""

import ast
import inspect
from collections.abc import Callable
from typing import Any

from retinue.core.data.validation import storable

_NOTABLE_BUILTINS = frozenset({"open", "eval", "exec", "compile", "__import__"})


def source_of(function: Callable[..., Any]) -> str:
    try:
        return storable(inspect.getsource(function))
    except (OSError, TypeError):
        return ""


def calls_of(function: Callable[..., Any]) -> list[str]:
    """Return the global and imported names that the function's body calls.

    A method of a local value can't be known from the text.
    """
    source = source_of(function)
    scope = inspect.unwrap(function).__globals__
    try:
        tree = ast.parse(f"if True:\n{source}" if source[:1].isspace() else source)
    except SyntaxError:
        return []
    definition = next((n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)), None)
    nodes = [node for statement in (definition.body if definition else ()) for node in ast.walk(statement)]
    known = {name: _full_name(name, value, scope["__name__"]) for name, value in scope.items()}
    known = {name: name for name in _NOTABLE_BUILTINS} | known
    for node in nodes:
        if isinstance(node, ast.Import):
            known |= {
                a.asname or a.name.split(".")[0]: a.name if a.asname else a.name.split(".")[0] for a in node.names
            }
        elif isinstance(node, ast.ImportFrom):
            known |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
    called = (ast.unparse(node.func).split(".") for node in nodes if isinstance(node, ast.Call))
    return sorted(
        {".".join([known[root], *rest]) for root, *rest in called if root in known and all(map(str.isidentifier, rest))}
    )


def _full_name(name: str, value: object, module: str) -> str:
    if inspect.ismodule(value):
        return value.__name__
    if (inspect.isfunction(value) or inspect.isclass(value)) and value.__module__ not in (module, None):
        home = "retinue" if value.__module__.startswith("retinue.sdk.") else value.__module__
        return f"{home}.{value.__name__}"
    return name
