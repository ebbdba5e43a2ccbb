"""Paths into a document: `budget.rounds`, `instruction_files[0]`, `workspace.files["AGENTS.md"]`."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from retinue.core.problems import Code, Refused, refusal

Path = tuple[str | int, ...]

_WORD = r"[A-Za-z_][A-Za-z0-9_-]*"
_STEP = re.compile(rf'(?:^|\.)({_WORD})|\[(\d+|"(?:[^"\\]|\\.)*")\]')


def format_path(path: Iterable[str | int]) -> str:
    steps = (
        f".{step}"
        if isinstance(step, str) and re.fullmatch(_WORD, step)
        else f"[{json.dumps(step, ensure_ascii=False)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".").encode(errors="backslashreplace").decode()


def parse_path(text: str) -> Path:
    steps = list(_STEP.finditer(text))
    try:
        if steps and "".join(step[0] for step in steps) == text:
            return tuple(step[1] or json.loads(step[2]) for step in steps)
    except ValueError:
        pass
    raise refusal(Code.INVALID, 'Write a path like budget.rounds or workspace.files["AGENTS.md"].', text)


def is_within(path: Path, outer: Path) -> bool:
    return path[: len(outer)] == outer


@contextmanager
def within_path(*outer: str | int) -> Iterator[None]:
    """Prefix this path to the path of every problem that is raised inside the block."""
    try:
        yield
    except Refused as refused:
        refused.problems = [
            replace(problem, path=format_path((*outer, *(parse_path(problem.path) if problem.path else ()))))
            for problem in refused.problems
        ]
        raise
