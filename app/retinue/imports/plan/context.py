"""What all the agents of one import share while they are translated."""

from retinue.agents.heads import taken_ids
from retinue.catalog.current import current_catalog
from retinue.catalog.mcp.model import MAX_ID
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.imports.plan.models import Models
from retinue.imports.plan.names import Names, Secrets, identifier
from retinue.imports.plan.plan import Choices
from retinue.imports.plan.tools import Tools


class ImportContext:
    def __init__(self, session: Session, actor: Actor, choices: Choices) -> None:
        self.session = session
        self.actor = actor
        self.choices = choices
        self.is_admin = actor.may(Permission.ADMINISTER)
        self.catalog = catalog = current_catalog(session)
        self.agents = Names(taken_ids(session))
        self.skills = Names(catalog.skills)
        self.presets = Names(catalog.presets)
        self.servers = Names(catalog.servers, MAX_ID)
        self.models = Models(catalog, choices.models)
        self.tools = Tools(catalog, choices.tools, self.servers)
        self.secrets = Secrets(catalog, choices.secrets)
        self.only_tools: dict[str, list[str]] = {}  # For each server whose definition limits its tools, that list.
        self.team: dict[str, list[str]] = {}  # Whom each agent may delegate to, if its file says.

    def agent_id(self, written: str, source: str) -> str:
        return self.agents.find(written, source) or identifier(written)
