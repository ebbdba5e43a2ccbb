"""Running a Program without an agent."""

import os
from dataclasses import replace
from pathlib import Path

from retinue.audit.log import record
from retinue.catalog.entries import Risk, Tool, ToolResult
from retinue.catalog.programs.browsing import get_program
from retinue.catalog.programs.context import CallContext
from retinue.catalog.programs.executor import call_program, presentable
from retinue.catalog.programs.stopwatch import Stopwatch
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document, Json
from retinue.core.data.validation import unstorable
from retinue.core.db import Database, Session
from retinue.core.problems import Code, Problem, Refused, refusal

_PLACEHOLDERS: Document = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": [], "object": {}}


def obstacle(actor: Actor, entry: Tool) -> Problem | None:
    """Return why this person can't run the Program by hand, or None if they can."""
    if not entry.enabled:
        return Problem(Code.UNAVAILABLE, f"{entry.name} is off. An admin can turn it on.")
    if (entry.restricted or entry.risk is not Risk.READ) and not actor.may(Permission.ADMINISTER):
        return Problem(Code.FORBIDDEN, "Only an admin may run a Program that is restricted or changes something.")
    if not actor.may(Permission.EDIT):
        return Problem(Code.FORBIDDEN, "Only an editor or an admin may run a Program.")
    return None


def blank_arguments(entry: Tool) -> Document:
    """Return the required arguments with placeholder values, for a person to fill in."""
    properties = entry.parameters.get("properties", {})
    rules = {name: properties.get(name) for name in entry.parameters.get("required", ())}
    return {name: _PLACEHOLDERS.get(str(r.get("type"))) if isinstance(r, dict) else None for name, r in rules.items()}


async def run_by_hand(
    database: Database, actor: Actor, name: str, arguments: Json, cwd: str | None, stopwatch: Stopwatch
) -> ToolResult:
    folder = await database.write(_admit, actor, name, arguments, cwd)
    context = CallContext(database, folder, stopwatch=stopwatch)
    result = await call_program(context, name, arguments)
    unkept = [
        f'[The file "{file.name}", of {len(file.content):,} bytes. Only a run keeps it.]' for file in result.files
    ]
    return await presentable(database, replace(result, text="\n".join(filter(None, [result.text, *unkept]))))


def _admit(session: Session, actor: Actor, name: str, arguments: Json, cwd: str | None) -> Path | None:
    actor.require(Permission.EDIT)
    entry = get_program(session, actor, name).entry
    if problem := obstacle(actor, entry):
        raise Refused(problem)
    if not isinstance(arguments, dict):
        raise refusal(Code.INVALID, "Must be a map of names to values.", "arguments")
    if problems := list(unstorable({"arguments": arguments, "cwd": cwd})):
        raise Refused(*problems)
    if entry.needs_cwd and not cwd:
        raise refusal(Code.INVALID, f"{name} needs a folder to work in.", "cwd")
    folder = _folder(session, actor, cwd) if cwd else None
    record(session, actor, "program.run", name, arguments=sorted(arguments), cwd=folder and str(folder))
    return folder


def _folder(session: Session, actor: Actor, cwd: str) -> Path:
    folder = Path(os.path.realpath(cwd))
    roots = session.database.settings.workspace_roots
    if not actor.may(Permission.ADMINISTER) and not any(folder.is_relative_to(root) for root in roots):
        raise refusal(Code.FORBIDDEN, f"{cwd} is not under a folder that RETINUE_WORKSPACE_ROOTS allows.", "cwd")
    if not (Path(cwd).is_absolute() and os.path.isdir(folder)):  # noqa: PTH112 - Path.is_dir raises for a long name.
        raise refusal(Code.INVALID, "Give the full path of a folder on the server.", "cwd")
    return folder
