"""Three ordinary agents that an installation gets when someone asks for them."""

from dataclasses import dataclass

from retinue.agents.heads import SavedAgent, find_agent, get_agent
from retinue.agents.saving import insert_agent
from retinue.catalog.current import current_catalog
from retinue.catalog.entries import Risk
from retinue.core.actor import Actor, Permission
from retinue.core.data.canonical import Document
from retinue.core.db import Session
from retinue.core.db.cache import bump
from retinue.core.problems import Code, refusal
from retinue.spec.config import NamedConfig, parse_config

_BARE: Document = {"tools": {"mode": "none"}, "skills": {"mode": "none"}, "mcp": {"mode": "none"}}
_SPECIALISTS = {
    "decision": ("Decision", "Picks one of the options that it is given."),
    "utility": ("Lightweight helper", "Does small jobs on text, such as extracting, sorting and rewording."),
    "planner": ("Coordinator", "Reads what is known, and delegates tasks to other agents."),
}


@dataclass(frozen=True)
class Installed:
    created: list[SavedAgent]
    kept: list[SavedAgent]


def install_specialists(session: Session, actor: Actor, model: str | None = None) -> Installed:
    """Create the specialists that are missing. An agent that has one of their ids is left as it is."""
    actor.require(Permission.EDIT)
    bump(session, "specialists")  # Two installs take turns.
    catalog = current_catalog(session)
    installed = Installed([], [])
    reading = {"mode": "selected", "allowed": [tool.name for tool in catalog.built_in if tool.risk is Risk.READ]}
    for agent_id, (name, description) in _SPECIALISTS.items():
        own = {"name": name, "description": description, "model": model}
        config = parse_config(NamedConfig, _BARE | own | ({"tools": reading} if agent_id == "planner" else {}))
        if (ref := config.model) and not (
            ref.provider in catalog.providers and ref.id in catalog.providers[ref.provider].models
        ):
            raise refusal(Code.NOT_FOUND, f"There is no model {ref}.", "model")
        if existing := find_agent(session, actor, agent_id):
            installed.kept.append(existing)
        else:
            # The note keeps the restricted Programs that it names from being granted as a side effect.
            insert_agent(session, actor, config, agent_id, "Installed as a specialist")
            installed.created.append(get_agent(session, actor, agent_id))
    return installed
