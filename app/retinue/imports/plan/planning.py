import os
from pathlib import Path

from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.problems import Code, refusal
from retinue.imports.formats.reading import Reading, skipping
from retinue.imports.plan.agents import plan_agent
from retinue.imports.plan.context import ImportContext
from retinue.imports.plan.entries import plan_entries
from retinue.imports.plan.forecast import look_ahead
from retinue.imports.plan.names import identifier
from retinue.imports.plan.plan import Choices, Plan
from retinue.imports.plan.selection import sub_agents


def plan_import(session: Session, actor: Actor, reading: Reading, choices: Choices) -> Plan:
    """Writes nothing."""
    _check(actor, choices)
    scope = ImportContext(session, actor, choices)
    plan = Plan(skipped=list(reading.skipped))
    plan_entries(scope, reading, plan)
    agents = {scope.agents.fresh(identifier(agent.id_hint or agent.name)): agent for agent in reading.agents}
    for agent_id, agent in agents.items():
        scope.agents.note(agent, agent_id)
    scope.team = {agent_id: sub_agents(scope, agent) for agent_id, agent in agents.items()}
    for agent_id, agent in agents.items():
        with skipping(plan.skipped, agent.source, f'"{agent.name[:128]}"' if agent.name else ""):
            plan.agents.append(plan_agent(scope, agent, agent_id))
    look_ahead(scope, plan, agents)
    plan.models, plan.tools, plan.secrets = (
        sorted(part.mappings.values(), key=lambda mapping: mapping.written.casefold())
        for part in (scope.models, scope.tools, scope.secrets)
    )
    plan.skipped.sort(key=lambda skipped: skipped.path)
    return plan


def _check(actor: Actor, choices: Choices) -> None:
    actor.require(Permission.EDIT)
    for name, what in (
        ("secrets", "bind a secret"),
        ("working_folder", "choose a working folder"),
        ("enable", "enable Programs"),
        ("enable_needed", "enable Programs"),
    ):
        if getattr(choices, name) and not actor.may(Permission.ADMINISTER):
            raise refusal(Code.FORBIDDEN, f"Only an admin can {what}.", name)
    folder = choices.working_folder
    if folder and not (Path(folder).is_absolute() and os.path.isdir(folder)):  # noqa: PTH112 (never raises)
        raise refusal(Code.INVALID, "Give the absolute path of a folder that exists on the server.", "working_folder")
