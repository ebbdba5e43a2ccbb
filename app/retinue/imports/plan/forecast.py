"""What the planned agents need of the installation, and how ready each will be once it is all saved."""

from collections import Counter
from dataclasses import replace

from retinue.catalog.current import Catalog
from retinue.catalog.entries import EntryKind, ServerEntry, SkillEntry, Tool
from retinue.catalog.presets import Preset, PresetFields
from retinue.core.problems import Code, refusal
from retinue.imports.formats.reading import AgentReading
from retinue.imports.plan.context import ImportContext
from retinue.imports.plan.plan import NeededProgram, Plan, PlannedAgent
from retinue.resolver.access import Access, Exclusion
from retinue.resolver.assessment import assess
from retinue.resolver.flow import existing_sub_agents
from retinue.spec.access import AccessMode

_UNSAVED = -1  # Like a new agent's key: it has a memory of its own, and no space lists it.
_NOT_ASKED = (Exclusion.DENIED, Exclusion.NOT_SELECTED)


def look_ahead(scope: ImportContext, plan: Plan, readings: dict[str, AgentReading]) -> None:
    catalog = _with_entries(scope.catalog, plan)
    choices = scope.choices
    guarded = [tool for tool in catalog.programs.values() if not tool.enabled or tool.restricted or tool.needs_cwd]
    wants = {agent.id: _wanted(catalog, guarded, agent, readings[agent.id]) for agent in plan.agents}
    counts = Counter(tool.name for tools in wants.values() for tool in tools)
    if unknown := [name for name in choices.enable if name not in catalog.programs]:
        raise refusal(Code.INVALID, f'There is no Program "{unknown[0]}".', "enable")
    allowed = {name for name in counts if choices.enable_needed or name in choices.enable}
    plan.programs = [
        NeededProgram(t.name, t.risk, not t.enabled, t.restricted, t.needs_cwd, counts[t.name], t.name in allowed)
        for t in guarded
        if t.name in counts
    ]
    switched_on = {name: replace(catalog.programs[name], enabled=True) for name in allowed}
    catalog = replace(catalog, programs=catalog.programs | switched_on)
    for agent in plan.agents:
        config = agent.config
        tools = wants[agent.id]
        if choices.working_folder and any(tool.needs_cwd for tool in tools):
            environment = config.environment.model_copy(update={"cwd": choices.working_folder})
            agent.config = config = config.model_copy(update={"environment": environment})
        agent.grants = [tool.name for tool in tools if tool.restricted and tool.name in allowed]
        grants = frozenset((EntryKind.PROGRAM, name) for name in agent.grants)
        # The agents of this import don't exist yet.
        others = {*existing_sub_agents(scope.session, [config]), *wants}
        files = config.workspace.files
        agent.readiness = assess(scope.session, catalog, config, files, grants, None, _UNSAVED, others).readiness
        beyond = {tool.name for member in scope.team[agent.id] for tool in wants.get(member, ())}
        if beyond := beyond - {tool.name for tool in tools}:
            names = ", ".join(sorted(beyond))
            agent.notes.append(f"A sub-agent gets only tools that its caller has too, and this one lacks {names}.")


def _wanted(catalog: Catalog, guarded: list[Tool], agent: PlannedAgent, reading: AgentReading) -> list[Tool]:
    """Return the guarded Programs that the agent asks for.

    An agent that takes every tool expects those of the product that it was written for, and no others.
    """
    access = Access(catalog, agent.config, frozenset(), calls_tools=True)
    expected = {name for names in reading.vocabulary.values() for name in names}
    is_all = agent.config.tools.mode is AccessMode.ALL
    return [tool for tool in guarded if (not is_all or tool.name in expected) and access.tool(tool) not in _NOT_ASKED]


def _with_entries(catalog: Catalog, plan: Plan) -> Catalog:
    skills = {
        s.id: SkillEntry(
            name=s.id, version=1, categories=tuple(s.categories), enabled=s.enabled, restricted=s.restricted
        )
        for s in plan.skills
    }
    servers = {
        s.id: ServerEntry(name=s.id, revision=1, enabled=s.enabled, restricted=s.restricted, secrets=tuple(s.missing))
        for s in plan.mcp_servers
    }
    presets = {p.id: Preset(p.id, 1, **dict(PresetFields.model_validate(p.definition))) for p in plan.presets}
    return replace(
        catalog,
        skills=catalog.skills | skills,
        servers=catalog.servers | servers,
        presets=catalog.presets | presets,
        secret_versions=catalog.secret_versions | {name: 1 for agent in plan.agents for name in agent.secrets},
    )
