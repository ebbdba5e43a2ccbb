"""What a change leaves not ready."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from retinue.agents.heads import every_agent, find_agent
from retinue.core.db.paging import MAX_PAGE
from retinue.core.problems import Problem
from retinue.documents.envelope import Declaration
from retinue.documents.kinds.mcp_server import McpServerKind
from retinue.documents.outcome import Action
from retinue.documents.work import Work
from retinue.resolver.assessment import assess_agents


def readiness_warnings(work: Work, declared: Mapping[str, Declaration]) -> Iterator[Problem]:
    """Yield the declared agents' blockers and warnings, all as warnings, since a blocker stops no save.

    A new server's tools are known only after the apply, so they are not reported missing.
    """
    created = (op.id for op in work.outcome.operations if (op.kind, op.action) == (McpServerKind.name, Action.CREATE))
    unknown_yet = tuple(f'There is no tool "{server}__' for server in created)
    agents = [agent for name in declared if (agent := find_agent(work.session, work.actor, name))]
    for agent, assessment in zip(agents, assess_agents(work.session, agents), strict=True):
        problems = [*assessment.readiness.blockers, *assessment.readiness.warnings]
        yield from (declared[agent.id].locate(p) for p in problems if not p.message.startswith(unknown_yet))


def first_blockers(work: Work) -> dict[str, Problem | None]:
    """Return every agent's first blocker, or None if it has none, by its id."""
    found = {}
    agents = every_agent(work.session, work.actor)
    while batch := list(islice(agents, MAX_PAGE)):
        for agent, assessment in zip(batch, assess_agents(work.session, batch), strict=True):
            found[agent.id] = next(iter(assessment.readiness.blockers), None)
    return found


def newly_blocked(before: Mapping[str, Problem | None], after: Mapping[str, Problem | None]) -> Iterator[Problem]:
    for name, blocker in after.items():
        if blocker and name in before and before[name] is None:
            yield replace(blocker, path=None, message=f'The agent "{name}" would no longer be ready. {blocker.message}')
