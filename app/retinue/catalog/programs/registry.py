"""Every Program of every kind, by name. Reads the database, and runs nobody's code."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sqlmodel import select

from retinue.catalog.changes import GENERATION
from retinue.catalog.entries import Risk, Tool
from retinue.catalog.programs.application import Application
from retinue.catalog.programs.builtin import BuiltIn, built_ins
from retinue.catalog.programs.tables import ApplicationRow, ProgramSource
from retinue.core.db import Session
from retinue.core.db.cache import Cached


@dataclass(frozen=True)
class Function:
    tool: Tool
    timeout: float
    origin: str
    is_file: bool
    source: str
    calls: list[str]


@dataclass(frozen=True)
class SavedApplication:
    tool: Tool
    revision: int
    application: Application
    headers: dict[str, str]  # Each header's name, and the secret that holds its value.
    sealed: dict[str, str]  # The same for each ${sealed:NAME}.

    @property
    def timeout(self) -> float:
        return self.application.timeout


Definition = BuiltIn | Function | SavedApplication


def _functions(row: ProgramSource) -> Iterator[Function]:
    category = row.origin.removesuffix(".py") if row.is_file else row.origin.rpartition(":")[2]
    for stored in row.functions:
        tool = Tool(
            name=stored["name"],
            description=stored["description"],
            parameters=stored["parameters"],
            risk=Risk(stored["risk"]),
            source=stored["kind"],
            category=category,
        )
        yield Function(tool, stored["timeout"], row.origin, row.is_file, stored["source"], stored["calls"])


def _application(row: ApplicationRow) -> SavedApplication:
    application = Application.model_validate(row.definition)
    tool = Tool(
        name=row.name,
        description=application.description,
        parameters=application.parameters,
        risk=application.risk,
        source="application",
        category="Applications",
        secrets=tuple(row.secrets()),
    )
    return SavedApplication(tool, row.revision, application, row.headers, row.placeholder_secrets())


def _load(session: Session) -> dict[str, Definition]:
    found: list[Definition] = [
        *(function for row in session.exec(select(ProgramSource)) if not row.problem for function in _functions(row)),
        *map(_application, session.exec(select(ApplicationRow))),
        *built_ins().values(),
    ]
    return {definition.tool.name: definition for definition in sorted(found, key=lambda each: each.tool.name)}


definitions = Cached(GENERATION, _load)


def waiting_programs(session: Session, taken: Collection[str]) -> list[Tool]:
    """Return the Programs of the sources that lack a name of theirs, and would load if only these were taken."""
    names = set(taken)
    found: list[Tool] = []
    for row in sorted(session.exec(select(ProgramSource)), key=lambda row: row.origin):
        if row.clash and not row.error and names.isdisjoint(row.names):
            names.update(row.names)
            found += (function.tool for function in _functions(row))
    return found


def program_entries(session: Session) -> list[Tool]:
    return [definition.tool for definition in definitions(session).values()]
