"""An adapter's process. Nothing of its group outlives the run, or the server."""

import asyncio
import os
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from retinue.catalog.programs.commands import prepared
from retinue.catalog.programs.processes import Launch
from retinue.catalog.programs.sandbox import Sandbox
from retinue.core.db import Database
from retinue.core.problems import Code, Refused, refusal
from retinue.runtime.adapters.briefing import Briefing
from retinue.runtime.adapters.outlet import Scrubber
from retinue.spec.adapter import CommandOptions

MAX_PRINTED = 64 * 1024 * 1024
GRACE_SECONDS = 2
_KEPT_OF_ERRORS = 128 * 1024  # Far more than is shown, so that the cut leaves no half of a secret in that.
_SHOWN_OF_ERRORS = 2_000
# Its input ends when the server does, however that comes about. Otherwise it is killed before it can act.
_WATCHDOG = 'read group; read _; [ "$group" ] && kill -s KILL -- "-$group"; rm -rf -- "$1"'


class _Pipes(asyncio.subprocess.SubprocessStreamProtocol):
    """`Process.wait` would also wait for a background child that holds the pipes."""

    def __init__(self) -> None:
        super().__init__(limit=2**20, loop=asyncio.get_running_loop())
        self.exited = asyncio.Event()
        self.errors = bytearray()
        self.printed = 0
        self.on_overflow: Callable[[], object] = lambda: None

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        self.printed += len(data)
        if self.printed > MAX_PRINTED:
            self.on_overflow()
        elif fd == 1:
            super().pipe_data_received(fd, data)
        else:
            self.errors += data
            del self.errors[:-_KEPT_OF_ERRORS]

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()


@dataclass
class Child:
    cwd: Path
    files: Path
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    _transport: asyncio.SubprocessTransport
    _pipes: _Pipes
    _scrubber: Scrubber
    _is_gone: bool = False

    @property
    def errors(self) -> str:
        """The end of its standard error, not yet scrubbed."""
        return self._pipes.errors.decode(errors="replace")

    async def ended(self) -> int | None:
        """Its exit status, once all that it printed is here. What it left running is killed."""
        await self._pipes.exited.wait()
        self.kill()
        assert self._pipes.stderr
        with suppress(TimeoutError):  # A process that left the group may hold the pipes for ever.
            await asyncio.wait_for(self._pipes.stderr.read(), GRACE_SECONDS)
        asyncio.get_running_loop().call_later(GRACE_SECONDS, self._transport.close)
        return self._transport.get_returncode()

    def failure(self, what: str) -> Refused:
        if self._pipes.printed > MAX_PRINTED:
            return refusal(Code.LIMIT_EXCEEDED, f"The limit for what an adapter prints is {MAX_PRINTED // 2**20} MiB.")
        errors = self._scrubber.text(self.errors).strip()[-_SHOWN_OF_ERRORS:]
        return refusal(Code.UNAVAILABLE, f"{what}\nStandard error:\n{errors}" if errors else what)

    def kill(self) -> None:
        self._signal(signal.SIGKILL)
        self._is_gone = True  # Its number may become another group's.

    async def stop(self) -> None:
        """It gets a moment to end what it began outside its group."""
        try:
            self._signal(signal.SIGTERM)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._pipes.exited.wait(), GRACE_SECONDS)
        finally:
            self.kill()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._pipes.exited.wait(), GRACE_SECONDS)
            self._transport.close()

    def _signal(self, number: int) -> None:
        if not self._is_gone:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._transport.get_pid(), number)


def ending(status: int | None) -> str:
    return f"was ended by signal {-status}" if status and status < 0 else f"ended with exit status {status}"


@asynccontextmanager
async def launched(database: Database, briefing: Briefing, scrubber: Scrubber) -> AsyncIterator[Child]:
    options = CommandOptions.model_validate(briefing.config)
    assert options.command
    async with _watched_folder() as (root, watchdog):
        files = root / "run"
        cwd = briefing.folder or root / "work"
        await asyncio.to_thread(_write, root, briefing.files)
        of_run = {f"RETINUE_{name.upper()}": value for name, value in (briefing.facts | {"files": str(files)}).items()}
        sandbox = briefing.surroundings.sandbox
        surroundings = replace(
            briefing.surroundings,
            env={**briefing.surroundings.env, **of_run},
            sandbox=sandbox and Sandbox.reading([*sandbox.read_only, str(files)], sandbox.network),
        )
        async with prepared(database, surroundings, [options.command, *options.args], cwd) as (launch, secrets):
            scrubber.add(secrets)
            transport, pipes = await _start(launch, options.command)
            assert pipes.stdin
            assert pipes.stdout
            child = Child(cwd, files, pipes.stdin, pipes.stdout, transport, pipes, scrubber)
            pipes.on_overflow = child.kill
            try:
                watchdog.write(b"%d\n" % transport.get_pid())
                yield child
            finally:
                await child.stop()


@asynccontextmanager
async def _watched_folder() -> AsyncIterator[tuple[Path, asyncio.StreamWriter]]:
    root = Path(tempfile.mkdtemp(prefix="retinue-run-")).resolve()  # noqa: ASYNC240
    try:
        argv = ("/bin/sh", "-c", _WATCHDOG, "retinue-watchdog", root)
        watchdog = await asyncio.create_subprocess_exec(
            *argv, stdin=asyncio.subprocess.PIPE, env={"PATH": os.defpath}, start_new_session=True
        )
        assert watchdog.stdin
        try:
            yield root, watchdog.stdin
        finally:
            with suppress(ProcessLookupError):
                watchdog.kill()
            await watchdog.wait()
    finally:
        await asyncio.to_thread(shutil.rmtree, root, ignore_errors=True)


def _write(root: Path, files: dict[str, bytes]) -> None:
    (root / "work").mkdir()
    for name, content in files.items():
        file = root / "run" / name
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            if content.startswith(b"#!"):  # A skill keeps no modes, and its instructions may run its scripts.
                file.chmod(0o700)
        except OSError as error:
            raise refusal(Code.UNAVAILABLE, f"{name} could not be written for the adapter: {error.strerror}.") from None


async def _start(launch: Launch, command: str) -> tuple[asyncio.SubprocessTransport, _Pipes]:
    try:
        return await asyncio.get_running_loop().subprocess_exec(
            _Pipes,
            *launch.argv,
            cwd=launch.cwd,
            env=dict(launch.variables),
            pass_fds=launch.descriptors,
            start_new_session=True,
        )
    except OSError as error:
        raise refusal(Code.UNAVAILABLE, f"{command} could not be started in {launch.cwd}: {error.strerror}.") from None
