"""Restricting and sharing agents."""

import strawberry

from retinue.agents.access import sharing
from retinue.auth.tables import Audience, ShareLevel
from retinue_graph.agents.agent_types import GranteeType
from retinue_graph.agents.agents import AgentPayload
from retinue_graph.framework.common import IdInput, answering, computed, doc, optional
from retinue_graph.framework.context import Info


@strawberry.input(description="One share of an agent.")
class ShareInput:
    grantee_id: strawberry.ID = doc("The id of a user or of a group.")
    level: ShareLevel = doc("The most that it allows.")


@strawberry.input(description="A change to who may reach an agent. What is left out stays.")
class ShareAgentInput(IdInput):
    expected_revision: int = doc("The `sharing.revision` that was read. Any other is a CONFLICT.")
    restricted: bool | None = optional("Whether only admins and those with a share may reach it.")
    shares: list[ShareInput] | None = optional("Replaces all of its shares.")
    offered: Audience | None = optional("Who may talk to its live version in the chat.")


@strawberry.type
class ShareQuery:
    @computed("Up to 20 groups and 20 users whose names have the text, to share an agent with.", list[GranteeType])
    async def grantees(self, info: Info, search: str = "") -> list[sharing.Grantee]:
        return await info.context.read(sharing.find_grantees, search)


@strawberry.type
class ShareMutation:
    @answering
    async def share_agent(self, info: Info, input: ShareAgentInput) -> AgentPayload:
        """Restrict, share or offer an agent. You can't shut yourself out, or restrict the default agent."""
        wanted = None if input.shares is None else [(str(share.grantee_id), str(share.level)) for share in input.shares]
        write = info.context.write
        return AgentPayload(
            agent=await write(
                sharing.share_agent, input.id, input.expected_revision, input.restricted, wanted, input.offered
            )
        )
