"""What processes have used, read from Linux's /proc."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

TICKS = os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float = 0
    bytes_written: int = 0  # To a disk, and not to a socket.

    def __sub__(self, earlier):
        return Usage(self.cpu_seconds - earlier.cpu_seconds, self.bytes_written - earlier.bytes_written)


def _status(pid):
    """The fields of /proc/PID/stat from the third on, which follow the program's name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def _with_descendants(pids):
    children = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # It has just ended.
            children.setdefault(int(_status(folder.name)[1]), []).append(int(folder.name))
    found = list(pids)
    for pid in found:
        found.extend(children.get(pid, ()))
    return found


def _field(pid, file, name):
    found = re.search(rf"^{name}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)
    return int(found[1]) if found else 0


def usage_of(*pids):
    """Add up what these processes and all their descendants have used, including those that have ended."""
    ticks = 0
    written = 0
    for pid in _with_descendants(pids):
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks += sum(map(int, _status(pid)[11:15]))
            written += _field(pid, "io", "write_bytes")
    return Usage(ticks / TICKS, written)


def megabytes(pid, field="VmRSS"):
    """The memory of a process and its descendants. `VmHWM` is the most that each has had."""
    total = 0
    for member in _with_descendants([pid]):
        with suppress(FileNotFoundError, ProcessLookupError):
            total += _field(member, "status", field)
    return total / 1000


def forget_peak(pid):
    """Have `VmHWM` begin again from the memory that the process has now."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
