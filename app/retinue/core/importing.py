"""Importing a slow library without stalling the event loop."""

import asyncio
import importlib
import threading

# Two threads that enter a package with import cycles by different modules can each see half of the other's.
_one_at_a_time = threading.Lock()
_imported: set[str] = set()


async def import_on_a_thread(name: str) -> None:
    """Afterwards an ordinary `import` of the module is instant."""
    if name not in _imported:
        await asyncio.to_thread(_import, name)


def _import(name: str) -> None:
    with _one_at_a_time:
        importlib.import_module(name)
    _imported.add(name)
