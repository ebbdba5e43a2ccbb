"""The Programs that every installation has."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from retinue.catalog.entries import Risk, Tool
from retinue.catalog.programs.builtin import agents, arithmetic, files, finding, shell, time, web
from retinue.catalog.programs.signatures import Signature

# Each with its category, risk and timeout. Those with no timeout keep their own time, or wait for a run.
_TABLE: tuple[tuple[Callable[..., Any], str, Risk, float | None], ...] = (
    (time.current_time, "Basics", Risk.READ, 10),
    (arithmetic.calculator, "Basics", Risk.READ, 10),
    (files.read_file, "Files", Risk.READ, 60),
    (finding.list_files, "Files", Risk.READ, 60),
    (finding.glob_files, "Files", Risk.READ, 60),
    (finding.grep_files, "Files", Risk.READ, 60),
    (files.write_file, "Files", Risk.WRITE, 60),
    (files.edit_file, "Files", Risk.WRITE, 60),
    (shell.shell, "Shell", Risk.DESTRUCTIVE, None),
    (web.web_fetch, "Web", Risk.READ, 60),
    # A child's tools are judged on their own, so reaching the child changes nothing by itself.
    (agents.list_agents, "Agents", Risk.READ, None),
    (agents.delegate, "Agents", Risk.READ, None),
    (agents.send_message, "Agents", Risk.READ, None),
    (agents.read_run_output, "Agents", Risk.READ, None),
)


@dataclass(frozen=True)
class BuiltIn:
    tool: Tool
    timeout: float | None
    signature: Signature


@cache
def built_ins() -> dict[str, BuiltIn]:
    return {row[0].__name__: _built_in(*row) for row in _TABLE}


def _built_in(function: Callable[..., Any], category: str, risk: Risk, timeout: float | None) -> BuiltIn:
    signature = Signature(function)
    touches_server = category in ("Files", "Shell")
    tool = Tool(
        name=function.__name__,
        description=signature.description,
        parameters=signature.parameters,
        risk=risk,
        source="builtin",
        category=category,
        enabled=not touches_server and category != "Web",
        restricted=touches_server,
        needs_cwd=touches_server,
    )
    return BuiltIn(tool, timeout, signature)
