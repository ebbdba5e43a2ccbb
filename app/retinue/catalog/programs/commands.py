"""Running an agent's command: on the host or in its sandbox, with its variables."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from retinue.catalog.programs.processes import Launch, ProcessResult, basic_variables, run_launch
from retinue.catalog.programs.sandbox import Sandbox, confined
from retinue.catalog.secrets.scrubbing import scrub
from retinue.catalog.secrets.users import reveal_bound
from retinue.core.db import Database, Session
from retinue.spec.environment import SecretRef, UserSecretRef


@dataclass(frozen=True)
class Surroundings:
    sandbox: Sandbox | None = None
    env: Mapping[str, str | SecretRef | UserSecretRef] = field(default_factory=dict)
    person_id: str | None = None  # Whose own secrets the variables mean.


async def variables_of(database: Database, surroundings: Surroundings) -> tuple[dict[str, str], list[str]]:
    """Return a command's variables, and the secrets among their values. They are read now, so a rotation applies."""

    def revealed(session: Session) -> dict[str, str]:
        bound = ((name, ref) for name, ref in surroundings.env.items() if not isinstance(ref, str))
        return {name: reveal_bound(session, ref, surroundings.person_id) for name, ref in bound}

    secrets = await database.read(revealed)
    variables = {name: text for name, text in surroundings.env.items() if isinstance(text, str)} | secrets
    return variables, [value.strip() for value in secrets.values()]


@asynccontextmanager
async def prepared(
    database: Database, surroundings: Surroundings, argv: Sequence[str], cwd: Path
) -> AsyncIterator[tuple[Launch, list[str]]]:
    """Yield the process to start, and the secrets to take out of what it prints."""
    variables, values = await variables_of(database, surroundings)
    if surroundings.sandbox is None:
        yield Launch(argv, cwd, basic_variables(cwd) | variables), values
    else:
        with confined(database, surroundings.sandbox, argv, cwd.resolve(), variables) as launch:  # noqa: ASYNC240
            yield launch, values


async def run_in(
    database: Database, surroundings: Surroundings, argv: Sequence[str], cwd: Path, seconds: float, stdin: bytes = b""
) -> ProcessResult:
    async with prepared(database, surroundings, argv, cwd) as (launch, secrets):
        outcome = await run_launch(launch, seconds, stdin)
    return replace(outcome, stdout=scrub(outcome.stdout, secrets), stderr=scrub(outcome.stderr, secrets))
