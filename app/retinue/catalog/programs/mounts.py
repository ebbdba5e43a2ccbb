"""The file system that a sandbox sees, as bubblewrap's options. It starts empty. Paths come with links resolved."""

import os
from collections.abc import Sequence
from pathlib import Path

from retinue.core.db import Database

_SYSTEM = [Path("/", name) for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64")]
# Not all of /etc, where a service's own credentials are often kept.
_SETTINGS = [
    Path("/etc", name)
    for names in (
        ("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "fonts", "mime.types"),
        ("passwd", "group", "localtime", "os-release"),
        ("hosts", "resolv.conf", "nsswitch.conf", "protocols", "services"),
        ("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates", "pki/ca-trust", "pki/tls/certs"),
    )
    for name in names
]
_KERNEL = [Path("/proc"), Path("/dev"), Path("/sys")]
_HOMES = Path("/home")
_SCRATCH = Path("/tmp")


def why_not_readable(database: Database, folder: Path) -> str | None:
    if not os.path.isdir(folder):  # noqa: PTH112 - Path.is_dir raises for a long name.
        return f"The server has no folder {folder}."
    if folder.is_relative_to(database.settings.data):
        return f"{folder} is in Retinue's own data folder, which no sandbox sees."
    if folder in _hidden(database) or folder.parent == _HOMES.resolve():
        return f"{folder} is a home folder or holds the database, so no sandbox sees it. Choose a folder inside it."
    if any(folder.is_relative_to(path) or path.is_relative_to(folder) for path in _KERNEL):
        return f"A sandbox can't be given {folder}, since it sees none of the host's processes and devices."
    return None


def why_not_writable(database: Database, folder: Path) -> str | None:
    if any(path.is_relative_to(folder) for path in (*_SYSTEM, *_SETTINGS)):
        return f"{folder} holds the system, which is read-only in a sandbox."
    return why_not_readable(database, folder)


def mount_options(database: Database, cwd: Path, read_only: Sequence[Path]) -> list[str]:
    mounts: dict[Path, tuple[object, ...]] = {
        Path("/proc"): ("--proc",),
        Path("/dev"): ("--dev",),
        _SCRATCH: ("--tmpfs",),
    }
    for path in (*_SYSTEM, *_SETTINGS):
        if path in _SYSTEM and path.is_symlink():
            mounts[path] = ("--symlink", path.readlink())
        elif not any(map(path.is_relative_to, read_only)):
            mounts[path] = ("--ro-bind-try", path)
    mounts |= {path: ("--ro-bind", path) for path in read_only}
    mounts[cwd] = ("--bind", cwd)
    shown = [cwd, *read_only, *_SYSTEM]
    masked = [path for path in _hidden(database) if any(map(path.is_relative_to, shown)) and os.path.exists(path)]  # noqa: PTH110
    mounts |= dict.fromkeys(masked, ("--tmpfs",))
    # A mount point can't be renamed. Otherwise one command could move a protected folder for the next to find.
    protected = [path for path in (*masked, *read_only) if cwd in path.parents]
    for path in protected:
        for parent in path.parents:
            if cwd in parent.parents and not any(map(parent.is_relative_to, protected)):
                mounts[parent] = ("--bind", parent)
    # A mount covers the earlier ones below it, so the outer ones come first.
    options = [item for path in sorted(mounts) for item in (*mounts[path], path)]
    # Root needs no capability to write the kernel's settings under /proc.
    options += [item for path in (*masked, "/proc", "/") for item in ("--remount-ro", path)]
    return list(map(str, options))


def _hidden(database: Database) -> set[Path]:
    folders = {database.settings.data, _HOMES, Path("/root"), Path("~").expanduser()}
    if database.is_sqlite:
        folders.add(Path(str(database.url.database)).parent)
    return {Path(os.path.realpath(folder)) for folder in folders}
