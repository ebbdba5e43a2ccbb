"""Groups of users."""

from collections.abc import Sequence

import strawberry
from strawberry import Parent

from retinue.agents.access.keys import keys_relying_on
from retinue.auth import groups
from retinue.auth.key_owners import Key
from retinue.auth.tables import Group, User
from retinue_graph.agents.keys import OwnedKeyType
from retinue_graph.framework.common import AtRevisionInput, DeletePayload, Payload, answering, computed, doc, optional
from retinue_graph.framework.context import Info
from retinue_graph.settings.access import UserType


@strawberry.type(description="One reason for which a user is in a group. They may have both.")
class GroupMember:
    user: User = doc("Who.", UserType)
    from_provider: bool = doc("Whether the identity provider said so at their latest sign-in. Otherwise an admin did.")


@strawberry.type(name="Group", description="Users whom an agent can be shared with at once.")
class GroupType:
    id: strawberry.ID = doc("Its id.")
    name: str = doc("An identity provider fills the group of exactly this name.")
    revision: int = doc("Pass it as `expectedRevision`.")

    @computed("By name.", list[GroupMember])
    @staticmethod
    async def members(group: Parent[Group], info: Info) -> Sequence[groups.Member]:
        return await info.context.load_as_actor(groups.members_of, group)

    @computed("The keys that stop if the group is deleted, or if their owners leave it.", list[OwnedKeyType])
    @staticmethod
    async def relying_keys(group: Parent[Group], info: Info) -> list[Key]:
        return await keys_relying_on(info.context.database, info.context.actor, group.id)


@strawberry.type(description="The result of a change to a group.")
class GroupPayload(Payload):
    group: Group | None = optional("The group as saved.", GroupType | None)


@strawberry.input(description="A new group.")
class CreateGroupInput:
    name: str = doc("Letter case counts.")
    user_ids: list[strawberry.ID] | None = optional("Its members.")


@strawberry.input(description="A change to a group. What is left out stays.")
class UpdateGroupInput(AtRevisionInput):
    name: str | None = optional("Letter case counts.")
    user_ids: list[strawberry.ID] | None = optional("Replaces the members that admins chose, not the provider's.")


@strawberry.type
class GroupQuery:
    @computed("All groups, by name. For admins.", list[GroupType])
    async def groups(self, info: Info) -> list[Group]:
        return await info.context.read(groups.list_groups)


@strawberry.type
class GroupMutation:
    @answering
    async def create_group(self, info: Info, input: CreateGroupInput) -> GroupPayload:
        """Add a group."""
        return GroupPayload(group=await info.context.write(groups.create_group, input.name, input.user_ids or ()))

    @answering
    async def update_group(self, info: Info, input: UpdateGroupInput) -> GroupPayload:
        """Rename a group, or choose its members."""
        write = info.context.write
        return GroupPayload(
            group=await write(groups.update_group, input.id, input.expected_revision, input.name, input.user_ids)
        )

    @answering
    async def delete_group(self, info: Info, input: AtRevisionInput) -> DeletePayload:
        """Delete a group and its shares. The agents that were shared with it stay restricted."""
        await info.context.write(groups.delete_group, input.id, input.expected_revision)
        return DeletePayload(deleted_id=input.id)
