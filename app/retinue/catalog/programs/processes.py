"""Running a command so that nothing of it is left afterwards."""

import asyncio
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

from retinue.catalog.entries import ToolResult
from retinue.core.problems import Code, refusal

MAX_OUTPUT_BYTES = 8 * 1024 * 1024
_SHOWN_OF_STDERR = 10_000


@dataclass(frozen=True)
class Launch:
    """A process to start. Whoever starts it gives it a new session, and kills its group in the end."""

    argv: Sequence[str]
    cwd: Path
    variables: Mapping[str, str] = field(repr=False)
    descriptors: tuple[int, ...] = ()  # File descriptors that it inherits.


@dataclass(frozen=True)
class ProcessResult:
    stdout: str
    stderr: str
    failure: str | None
    timed_out: bool = False

    def result(self) -> ToolResult:
        errors = self.stderr[-_SHOWN_OF_STDERR:].strip()
        parts = (self.failure, self.stdout.rstrip("\n"), errors and f"Standard error:\n{errors}")
        text = "\n".join(filter(None, parts)) or "The command printed nothing."
        return ToolResult(text, self.failure is not None, unanswered=self.timed_out)


class _Watcher(asyncio.SubprocessProtocol):
    """Collects a process's output and notices its end.

    `Process.wait` would also wait for a background child that holds the pipes.
    """

    def __init__(self) -> None:
        self.output = {1: bytearray(), 2: bytearray()}
        self.overflowed = False
        self.ended = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.output[fd]) < MAX_OUTPUT_BYTES:
            self.output[fd] += data
        else:
            self.overflowed = True
            self.ended.set()

    def process_exited(self) -> None:
        self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()


def basic_variables(cwd: Path) -> dict[str, str]:
    """Return the variables that every command gets. Of the server's own, that is only PATH."""
    return {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(cwd), "LANG": "C.UTF-8"}


async def run_command(argv: Sequence[str], cwd: Path, seconds: float, stdin: bytes = b"") -> ProcessResult:
    """Run one of the server's own commands, on the host."""
    return await run_launch(Launch(argv, cwd, basic_variables(cwd)), seconds, stdin)


async def run_launch(launch: Launch, seconds: float, stdin: bytes = b"") -> ProcessResult:
    """Run a process in a group of its own, and kill that group when it ends."""
    argv = launch.argv
    try:
        transport, watcher = await asyncio.get_running_loop().subprocess_exec(
            _Watcher, *argv, cwd=launch.cwd, env=launch.variables, pass_fds=launch.descriptors, start_new_session=True
        )
    except OSError as error:
        raise refusal(Code.UNAVAILABLE, f"{argv[0]} could not be started: {error.strerror}.") from None
    failure = None
    try:
        _feed(transport.get_pipe_transport(0), stdin)
        async with asyncio.timeout(seconds):
            await watcher.ended.wait()
    except TimeoutError:
        failure = f"The command did not finish within {seconds:g} seconds, and was ended."
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(transport.get_pid(), signal.SIGKILL)
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(watcher.drained.wait(), 2)
        finally:
            transport.close()
    timed_out = failure is not None
    if watcher.overflowed:
        failure = f"The command printed more than the limit of {MAX_OUTPUT_BYTES // 2**20} MiB, and was ended."
    elif failure is None and (status := transport.get_returncode()):
        failure = f"The command ended with exit status {status}."
    return ProcessResult(
        watcher.output[1].decode(errors="replace"), watcher.output[2].decode(errors="replace"), failure, timed_out
    )


def _feed(pipe: asyncio.BaseTransport | None, data: bytes) -> None:
    # A quick command has closed its end already.
    if pipe and not pipe.is_closing():
        writable = cast(asyncio.WriteTransport, pipe)
        writable.write(data)
        writable.close()
