"""The installation that a script works on: opened at first use, on a thread and an event loop of its own."""

import asyncio
import os
import threading
from concurrent.futures import Future

from retinue import wiring
from retinue.catalog.programs.loading import IS_LOADING
from retinue.core.actor import Actor
from retinue.core.settings import load_settings
from retinue.runtime.code_runs.direct import Direct
from retinue.runtime.code_runs.scope import RunStarter, current_scope, runs_programs
from retinue.sdk.errors import invalid, public_errors


class _Engine:
    def __init__(self) -> None:
        self.opened: Future[Direct] = Future()
        self._closing: Future[None] = Future()
        self._thread = threading.Thread(target=self._work, name="retinue", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set_result(None)
        self._thread.join()

    def _work(self) -> None:
        try:
            asyncio.run(self._serve())
        except BaseException as error:
            if self.opened.done():
                raise
            self.opened.set_exception(error)

    async def _serve(self) -> None:
        with wiring.open_database(load_settings()) as database:
            async with wiring.as_command(database) as installation:
                admin = await database.read(wiring.operator)
                actor = Actor(admin.user_id, admin.name, admin.role, admin.permissions, "Python")
                self.opened.set_result(Direct(database, installation.feed, installation.launcher, actor))
                await asyncio.wrap_future(self._closing)


_lock = threading.Lock()
_engine: _Engine | None = None


def current_caller() -> RunStarter:
    """That of the run or the method that this code is in, else the script's own."""
    _check_not_loading()
    return current_scope().caller or _opened()


async def current_caller_async() -> RunStarter:
    _check_not_loading()
    return current_scope().caller or await asyncio.to_thread(_opened)


def close() -> None:
    """Runs that are still going fail as interrupted. The next call opens the installation again."""
    global _engine
    with _lock:
        engine = _engine
        _engine = None
    if engine:
        engine.close()


def _check_not_loading() -> None:
    if IS_LOADING.get():
        raise invalid("A file of Programs can't use the installation while it loads. Do that in a function.")


def _opened() -> Direct:
    global _engine
    with _lock:
        if _engine is None and runs_programs():
            # This is a server or a command. The call would run as the first admin, outside its parent's limits.
            raise invalid(
                "This thread is outside the call of its Program. Use asyncio.to_thread, or give the thread "
                "contextvars.copy_context().run."
            )
        if _engine is None or (_engine.opened.done() and _engine.opened.exception()):
            _engine = _Engine()
            # Closing needs thread pools, which are shut down before `atexit` runs. The hook that they use
            # themselves runs the latest first.
            threading._register_atexit(close)  # type: ignore[attr-defined]
        engine = _engine
    with public_errors():
        return engine.opened.result()


def _forget() -> None:
    """A fork has none of its parent's threads."""
    global _engine, _lock
    _engine = None
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget)
