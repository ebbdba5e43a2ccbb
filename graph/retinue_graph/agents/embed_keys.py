"""The public keys with which web sites embed an agent's widget."""

from datetime import datetime

import strawberry
from strawberry import Parent

from retinue.auth.key_owners import KeyState, keys_by_id
from retinue.jobs.presence import own_address
from retinue.serving.widget import keys
from retinue.serving.widget.tables import EmbedKey
from retinue_graph.agents.keys import OWNER
from retinue_graph.framework.common import DeletePayload, Payload, answering, computed, doc, given, optional
from retinue_graph.framework.context import Info

_ORIGINS = "The exact origins that may use it, such as `https://shop.example`, besides `publish.origins`."


@strawberry.type(name="EmbedKey", description="Lets pages of its origins show an agent's widget. It is no secret.")
class EmbedKeyType:
    id: strawberry.ID = doc("The key itself, for the script tag's `data-key`.")
    name: str = doc("What it is for.")
    origins: list[str] = doc(_ORIGINS)
    revision: int = doc("Pass it as `expectedRevision`.")
    created_at: datetime = doc("When it was made.")

    @computed(OWNER)
    @staticmethod
    async def owner(key: Parent[EmbedKey], info: Info) -> str | None:
        owned = await info.context.load(keys_by_id, key.id)
        return owned.owner if owned else None

    @computed("Whether it works.")
    @staticmethod
    async def state(key: Parent[EmbedKey], info: Info) -> KeyState | None:
        owned = await info.context.load(keys_by_id, key.id)
        return owned.state if owned else None

    @computed("When it stops working, which it does if the token that made it expires.")
    @staticmethod
    async def expires_at(key: Parent[EmbedKey], info: Info) -> datetime | None:
        owned = await info.context.load(keys_by_id, key.id)
        return owned.expires_at if owned else None

    @computed("The script tag, with RETINUE_PUBLIC_URL or else the address that the server listens on.")
    @staticmethod
    async def snippet(key: Parent[EmbedKey], info: Info) -> str:
        address = await info.context.database.read(own_address)
        return keys.snippet(key, address or "")


@strawberry.input(description="A new embed key.")
class CreateEmbedKeyInput:
    agent_id: strawberry.ID = doc("Its agent.")
    name: str = doc("What it is for. No two embed keys of an agent have the same.")
    origins: list[str] = doc(_ORIGINS)


@strawberry.input(description="Names an embed key.")
class RevokeEmbedKeyInput:
    agent_id: strawberry.ID = doc("Its agent.")
    id: strawberry.ID = doc("The key.")


@strawberry.input(description="Changes to an embed key. What is left out keeps its value.")
class UpdateEmbedKeyInput(RevokeEmbedKeyInput):
    expected_revision: int = doc("The key's revision that was read. Any other is a CONFLICT.")
    name: str | None = doc("What it is for.", default=strawberry.UNSET)
    origins: list[str] | None = doc(_ORIGINS, default=strawberry.UNSET)


@strawberry.type(description="The result of making or changing an embed key.")
class EmbedKeyPayload(Payload):
    embed_key: EmbedKey | None = optional("The key.", EmbedKeyType | None)


@strawberry.type
class EmbedKeyMutation:
    @answering
    async def create_embed_key(self, info: Info, input: CreateEmbedKeyInput) -> EmbedKeyPayload:
        """Make an embed key. It works once the agent has a live version."""
        key = await info.context.write(keys.create_embed_key, input.agent_id, input.name, input.origins)
        return EmbedKeyPayload(embed_key=key)

    @answering
    async def update_embed_key(self, info: Info, input: UpdateEmbedKeyInput) -> EmbedKeyPayload:
        """Rename an embed key, or replace its origins. Visitors from an origin that it loses are refused at once."""
        changes = given(input, "name", "origins")
        key = await info.context.write(
            keys.update_embed_key, input.agent_id, input.id, input.expected_revision, changes
        )
        return EmbedKeyPayload(embed_key=key)

    @answering
    async def revoke_embed_key(self, info: Info, input: RevokeEmbedKeyInput) -> DeletePayload:
        """End an embed key, its visitors' tokens and their runs."""
        await info.context.write(keys.revoke_embed_key, input.agent_id, input.id)
        return DeletePayload(deleted_id=input.id)
