"""Confining a command with bubblewrap."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Self

from retinue.catalog.programs.mounts import mount_options, why_not_readable, why_not_writable
from retinue.catalog.programs.processes import Launch, basic_variables
from retinue.core.data.validation import Value
from retinue.core.db import Database
from retinue.core.problems import Code, refusal

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TRIAL_KEPT_SECONDS = 60
# Root keeps its capabilities unless they are dropped. There is no --new-session: the caller's new session has no
# terminal either, and this way the sandbox's first process stays in the group that the caller kills.
_ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL")


class Sandbox(Value):
    """What a confined command has besides the system and its working folder."""

    network: bool = False
    read_only: tuple[str, ...] = ()  # Sorted, with links resolved, and none inside another.

    @classmethod
    def reading(cls, folders: Iterable[str], network: bool) -> Self:
        paths = set(map(Path, folders))
        return cls(network=network, read_only=tuple(sorted(str(p) for p in paths if paths.isdisjoint(p.parents))))

    def reads(self, folder: str) -> bool:
        return any(map(Path(folder).is_relative_to, self.read_only))


def narrowest(*sandboxes: Sandbox | None) -> Sandbox | None:
    """Return the sandbox that allows only what all of these do. None is the host, which allows everything."""
    given = [sandbox for sandbox in sandboxes if sandbox]
    folders = (folder for sandbox in given for folder in sandbox.read_only if all(s.reads(folder) for s in given))
    return Sandbox.reading(folders, all(sandbox.network for sandbox in given)) if given else None


def why_unavailable(database: Database, sandbox: Sandbox, cwd: Path | None = None) -> str | None:
    bwrap = shutil.which("bwrap")
    if bwrap is None:
        return "A sandbox needs Linux and bubblewrap, and the server has no bwrap on its PATH."
    reasons = (
        _why_bwrap_fails(database, bwrap, sandbox.network, time.monotonic() // _TRIAL_KEPT_SECONDS),
        *(why_not_readable(database, Path(folder)) for folder in sandbox.read_only),
        why_not_writable(database, cwd) if cwd else None,
    )
    return next(filter(None, reasons), None)


@contextmanager
def confined(
    database: Database, sandbox: Sandbox, argv: Sequence[str], cwd: Path, variables: Mapping[str, str]
) -> Iterator[Launch]:
    if reason := why_unavailable(database, sandbox, cwd):
        raise refusal(Code.UNAVAILABLE, f"The sandbox is not available, so nothing was run. {reason}")
    with _launch(database, shutil.which("bwrap") or "bwrap", sandbox, argv, cwd, variables) as launch:
        yield launch


@contextmanager
def _launch(
    database: Database, bwrap: str, sandbox: Sandbox, argv: Sequence[str], cwd: Path, variables: Mapping[str, str]
) -> Iterator[Launch]:
    options = [*_ISOLATION, *(["--share-net"] if sandbox.network else []), "--chdir", str(cwd)]
    options += mount_options(database, cwd, [Path(folder) for folder in sandbox.read_only])
    for name, value in {**basic_variables(cwd), "PATH": _PATH, **variables}.items():
        options += ["--setenv", name, value]
    # Variables go through a nameless file in memory. On the command line anyone could read them, and in
    # bwrap's own environment LD_PRELOAD would load code outside the sandbox.
    with TemporaryFile(dir="/dev/shm") as file:
        file.write(b"".join(os.fsencode(option) + b"\0" for option in options))
        file.seek(0)
        yield Launch([bwrap, "--args", str(file.fileno()), "--", *argv], cwd, {}, (file.fileno(),))


@lru_cache(maxsize=8)
def _why_bwrap_fails(database: Database, bwrap: str, network: bool, period: float) -> str | None:
    """Try an empty command in a sandbox, and return why it failed, if it did.

    Having bwrap says little: kernels, containers and AppArmor may each refuse it.
    """
    try:
        with (
            TemporaryDirectory() as cwd,
            _launch(
                database, bwrap, Sandbox(network=network), ["/bin/sh", "-c", ":"], Path(cwd).resolve(), {}
            ) as trial,
        ):
            ended = subprocess.run(
                trial.argv,
                env=trial.variables,
                pass_fds=trial.descriptors,
                input=b"",
                capture_output=True,
                start_new_session=True,
                timeout=10,
                check=False,
            )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"Bubblewrap does not work on this server: {error}"
    cause = ended.stderr.decode(errors="replace").strip()[-500:] or f"exit status {ended.returncode}"
    return f"Bubblewrap does not work on this server: {cause}" if ended.returncode else None
