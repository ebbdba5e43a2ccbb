"""What an agent must pass to be published."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from retinue.catalog.entries import EntryKind
from retinue.core.db import Session
from retinue.core.paths import format_path
from retinue.core.problems import Code, Problem
from retinue.publishing.fixes import Fix, dropping_missing, selecting_available
from retinue.publishing.sub_agents import AgentGraph
from retinue.publishing.suites.green import why_not_green
from retinue.resolver.access import Access, revocation
from retinue.resolver.resolution import Assessment, Resolution
from retinue.spec.access import AccessMode
from retinue.spec.flows.analysis import incomplete_parts, untrusted_binds
from retinue.spec.flows.references import Reference, ReferenceKind, references


class CheckId(StrEnum):
    """What publishing looks at."""

    READY = "ready"
    REFERENCES = "references"
    MODES = "modes"
    SUB_AGENTS = "sub_agents"
    CALLERS = "callers"
    COMPLETE = "complete"
    TRUSTED_BINDS = "trusted_binds"
    TESTS = "tests"


_REQUIRE_TESTS = "publish.require_passing_tests"
_TITLES = {
    CheckId.READY: "Ready to run",
    CheckId.REFERENCES: "Everything that it names is present and granted",
    CheckId.MODES: "Programs, skills and MCP servers are chosen",
    CheckId.SUB_AGENTS: "Its sub-agents are live, and fit their routes",
    CheckId.CALLERS: "Live agents that call it keep working",
    CheckId.COMPLETE: "Verifiers, scope and remote agents are complete",
    CheckId.TRUSTED_BINDS: "Bound values have a trusted source",
    CheckId.TESTS: "Its tests pass",
}


@dataclass(frozen=True)
class Check:
    id: CheckId
    problems: list[Problem]
    fixes: list[Fix] = field(default_factory=list)

    @property
    def title(self) -> str:
        return _TITLES[self.id]

    @property
    def passed(self) -> bool:
        return not self.problems


def run_checks(session: Session, resolution: Resolution, config_hash: str, graph: AgentGraph) -> list[Check]:
    """For a draft or a head that is among the graph's becoming configs. The tests count only if it requires them."""
    agent, config, assessment = resolution.agent, resolution.base, resolution.assessment
    assert agent
    first = [Fix(f'Publish "{name}" first', agent_id=name) for name in graph.unpublished(agent.id)]
    flow = [
        _check(CheckId.SUB_AGENTS, graph.problems_below(agent.id), first),
        _check(CheckId.CALLERS, graph.problems_above(agent.id)),
        _check(CheckId.COMPLETE, incomplete_parts(config)),
        _check(CheckId.TRUSTED_BINDS, untrusted_binds(config)),
    ]
    # Readiness finds some of the same faults. Each is told once, by the check that knows most about it.
    told = {p.path for check in flow if check.id is not CheckId.CALLERS for p in check.problems}
    told |= {format_path(call.path) for call in references(config, ReferenceKind.AGENT) if graph.is_becoming(call.name)}
    missing = [problem for problem in _unmet_references(assessment) if problem.path not in told]
    told |= {format_path(reference.path) for reference in references(config)} & {problem.path for problem in missing}
    checks = [
        _check(CheckId.READY, (problem for problem in assessment.readiness.blockers if problem.path not in told)),
        _check(CheckId.REFERENCES, missing, dropping_missing(assessment)),
        _check(CheckId.MODES, _open_modes(assessment.access), selecting_available(assessment.access)),
        *flow,
    ]
    if config.publish.require_passing_tests:
        cause = why_not_green(session, agent.key, config_hash)
        checks.append(_check(CheckId.TESTS, [Problem(Code.NOT_READY, cause, _REQUIRE_TESTS)] if cause else []))
    return checks


def _check(check_id: CheckId, problems: Iterable[Problem], fixes: Iterable[Fix] = ()) -> Check:
    found = list(dict.fromkeys(Problem(Code.NOT_READY, problem.message, problem.path) for problem in problems))
    return Check(check_id, found, list(fixes) if found else [])


def _open_modes(access: Access) -> Iterator[Problem]:
    for section, nouns in (("tools", "Programs"), ("skills", "skills"), ("mcp", "MCP servers")):
        if getattr(access.config, section).mode is AccessMode.ALL:
            message = f"It takes all {nouns}, so it would gain whatever is added later. Select some, or none."
            yield Problem(Code.NOT_READY, message, f"{section}.mode")


def _unmet_references(assessment: Assessment) -> Iterator[Problem]:
    """What a run would go ahead without, and what the flow names. An optional file may be missing."""
    named = {format_path(reference.path): reference for reference in references(assessment.access.config)}
    for warning in assessment.readiness.warnings:
        excused = warning.path in named or str(warning.path).startswith("instruction_files")
        if warning.code in (Code.MISSING_REFERENCE, Code.FORBIDDEN) and not excused:
            yield warning
    for path, reference in named.items():
        if cause := _why_unmet(assessment.access, reference):
            yield Problem(Code.NOT_READY, cause, path)


def _why_unmet(access: Access, reference: Reference) -> str | None:
    catalog, name = access.catalog, reference.name
    match reference.kind:
        case ReferenceKind.AGENT:
            return None
        case ReferenceKind.MODEL:
            return None if catalog.lists(name) else f"There is no model {name}."
        case ReferenceKind.SECRET:
            if name not in catalog.secrets:
                return f'There is no secret "{name}".'
            too_new = (reference.version or 0) > catalog.secret_versions[name]
            return f'The secret "{name}" has no version {reference.version}.' if too_new else None
        case ReferenceKind.MCP_SERVER:
            if name not in catalog.servers:
                return f'There is no MCP server "{name}".'
            server: str | None = name
        case ReferenceKind.TOOL:
            if name not in catalog.tools:
                return f'There is no tool "{name}".'
            server = catalog.tools[name].server
    kind = EntryKind.MCP_SERVER if server else EntryKind.PROGRAM
    exclusion = revocation(catalog, kind, catalog.entry(kind, server or name), access.grants)
    return f'"{name}" is not available. {exclusion.reason}' if exclusion else None
