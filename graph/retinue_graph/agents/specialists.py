"""Installing the specialist agents."""

import strawberry

from retinue.agents.heads import SavedAgent
from retinue.agents.specialists import install_specialists
from retinue_graph.agents.agent_types import Agent
from retinue_graph.framework.common import Payload, answering, doc, optional
from retinue_graph.framework.context import Info


@strawberry.input(description="How to install the specialists.")
class InstallSpecialistsInput:
    model: str | None = optional("The model of those that are created, as provider:id. By default the default one.")


@strawberry.type(description="The specialists.")
class InstallSpecialistsPayload(Payload):
    created: list[SavedAgent] = doc("Those that were missing.", list[Agent], default_factory=list)
    kept: list[SavedAgent] = doc("Those that were there, and are unchanged.", list[Agent], default_factory=list)


@strawberry.type
class SpecialistMutation:
    @answering
    async def install_specialists(self, info: Info, input: InstallSpecialistsInput) -> InstallSpecialistsPayload:
        """Create the missing ones of the agents `decision`, `utility` and `planner`."""
        installed = await info.context.write(install_specialists, input.model)
        return InstallSpecialistsPayload(created=installed.created, kept=installed.kept)
