"""Which backend is in use."""

from retinue.memory.backend import MemoryBackend, MemoryFailure
from retinue.memory.builtin import BuiltinBackend

BACKEND: MemoryBackend = BuiltinBackend()


def backend() -> MemoryBackend:
    if not BACKEND.enforces_spaces:
        raise MemoryFailure("its backend can't keep spaces apart.")
    return BACKEND
