"""Finding files and entry points, and running them to get at their functions."""

import asyncio
import hashlib
import json
import linecache
import sys
import traceback
from collections.abc import Iterable
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from retinue.catalog.programs import threads
from retinue.catalog.programs.analysis import calls_of, source_of
from retinue.catalog.programs.decorator import Declaration, declaration_of
from retinue.catalog.programs.signatures import Signature
from retinue.core.data.canonical import Document, text_hash
from retinue.core.data.validation import storable, unstorable
from retinue.core.settings import Settings

GROUP = "retinue.programs"
LOAD_SECONDS = 30
MAX_FILE_BYTES = 1024 * 1024

IS_LOADING = ContextVar("is_loading", default=False)  # True for the code at the top of a source.


@dataclass(frozen=True)
class Source:
    origin: str
    hash: str
    place: Path | EntryPoint
    content: bytes = b""
    unreadable: str | None = None


@dataclass(frozen=True)
class Loaded:
    signatures: dict[str, Signature] = field(default_factory=dict)
    functions: list[Document] = field(default_factory=list)
    error: str | None = None
    line: int | None = None


_loads: dict[Path | EntryPoint, tuple[str, Future[Loaded]]] = {}


def programs_folder(settings: Settings) -> Path:
    return settings.data / "programs"


def program_files(settings: Settings) -> list[Path]:
    files = programs_folder(settings).glob("*.py")
    return sorted(f for f in files if not f.name.startswith(".") and storable(f.name) == f.name and f.is_file())


def file_source(path: Path) -> Source:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        return Source(path.name, "unreadable", path, unreadable=f"The file can't be read: {error.strerror}.")
    too_big = "The file is over the limit of 1 MiB." if len(content) > MAX_FILE_BYTES else None
    return Source(path.name, hashlib.sha256(content).hexdigest(), path, content, too_big)


@cache
def installed_sources() -> dict[str, Source]:
    sources = {}
    for point in entry_points(group=GROUP):
        package, version = (point.dist.name, point.dist.version) if point.dist else ("", "")
        origin = f"entry point {package}:{point.name}"
        sources[origin] = Source(origin, text_hash(f"{point.value} {version}"), point)
    return sources


def all_sources(settings: Settings) -> list[Source]:
    return [*installed_sources().values(), *map(file_source, program_files(settings))]


async def load(source: Source) -> Loaded:
    """Run a source, and return its Programs or its error. Each content is run once in a process, unless it fails."""
    if source.unreadable:
        return Loaded(error=source.unreadable)
    known, future = _loads.get(source.place, (None, None))
    if future is None or known != source.hash or (future.done() and future.result().error):
        future = threads.start(partial(_load, source))
        _loads[source.place] = (source.hash, future)
    try:
        async with asyncio.timeout(LOAD_SECONDS):
            return await asyncio.wrap_future(future)
    except TimeoutError:
        return Loaded(error=f"It did not load within {LOAD_SECONDS} seconds.")


def _load(source: Source) -> Loaded:
    IS_LOADING.set(True)
    try:
        found = _run_file(source.place, source.content) if isinstance(source.place, Path) else source.place.load()
        if isinstance(found, ModuleType):
            return _describe(list(vars(found).values()))
        if declaration_of(found) is None:
            raise TypeError("An entry point names a module, a function that has @program, or an Agent's bound method.")
        return _describe([found])
    except BaseException as error:  # Also SystemExit. Nothing cancels this thread.
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(source.place)]
        line = lines[-1] if lines else None
        message = str(error)
        if isinstance(error, SyntaxError) and error.filename == str(source.place):
            line = error.lineno or None
            message = error.msg
        return Loaded(error=storable(f"{type(error).__name__}: {message}".removesuffix(": "))[:2_000], line=line)


def _run_file(path: Path, content: bytes) -> ModuleType:
    code = compile(content, path, "exec", dont_inherit=True)
    # `inspect` must show the text that ran, whatever the file holds by now.
    lines = [f"{line}\n" for line in decode_source(content).split("\n")]
    linecache.cache[str(path)] = (len(content), None, lines, str(path))
    module = ModuleType(f"retinue_program_{path.stem.replace('.', '_')}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # Dataclasses and Pydantic look their module up.
    exec(code, vars(module))
    return module


def _describe(values: Iterable[Any]) -> Loaded:
    loaded = Loaded()
    for value, declaration in {value: found for value in values if (found := declaration_of(value))}.items():
        if declaration.name in loaded.signatures:
            raise ValueError(f'Two functions have the name "{declaration.name}".')
        signature = loaded.signatures[declaration.name] = Signature(value, needs_types=not declaration.agentic)
        loaded.functions.append(_document(declaration, signature))
    return loaded


def _document(declaration: Declaration, signature: Signature) -> Document:
    document = {
        "name": declaration.name,
        "kind": "agentic" if declaration.agentic else "function",
        "description": str(declaration.description or signature.description),
        "parameters": signature.parameters,
        "risk": declaration.risk.value,
        "timeout": float(declaration.timeout),
        "source": source_of(signature.function),
        "calls": calls_of(signature.function),
    }
    if problem := next(unstorable(document), None):
        raise ValueError(f"{declaration.name}: {problem}")
    stored: Document = json.loads(json.dumps(document))  # Fails here, not in the database, if a schema isn't JSON.
    return stored
