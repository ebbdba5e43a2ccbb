"""Agents' API keys, and the secrets that an agent may fetch with one."""

from datetime import datetime

import strawberry

from retinue.agents.access import keys
from retinue.auth.key_owners import Key, KeyState
from retinue.auth.tables import KeyScope
from retinue.runtime import secret_fetching
from retinue.serving.revoking import revoke_api_key
from retinue_graph.framework.common import DeletePayload, Payload, answering, computed, doc, optional
from retinue_graph.framework.context import Info
from retinue_graph.framework.derive import enum_type

enum_type(KeyScope)
enum_type(KeyState)

OWNER = "The name of the user who made it or took it over. It lasts as long as their access to its agent."


@strawberry.type(name="ApiKey", description="A key of one agent. Only its token's hash is kept.")
class ApiKeyType:
    id: strawberry.ID = doc("For revoking it.")
    name: str = doc("What it is for.")
    scope: KeyScope = doc("What it reaches.")
    created_at: datetime = doc("When it was made.")
    expires_at: datetime | None = doc("When it stops working, if ever.")
    expired: bool = doc("Whether that time has passed. It stays listed until it is revoked.")
    owner: str = doc(OWNER)
    state: KeyState = doc("Whether it works.")


@strawberry.type(name="OwnedKey", description="An API key or an embed key of any agent.")
class OwnedKeyType:
    id: strawberry.ID = doc("For taking it over, or revoking it.")
    name: str = doc("What it is for.")
    agent_id: strawberry.ID = doc("Its agent.")
    scope: KeyScope | None = doc("What an API key reaches. Null for an embed key.")
    owner: str = doc(OWNER)
    state: KeyState = doc("Whether it works.")
    expires_at: datetime | None = doc("When it stops working, if ever.")


@strawberry.input(description="Names API keys and embed keys.")
class TakeOverKeysInput:
    ids: list[strawberry.ID] = doc("Their ids.")


@strawberry.type(description="The result of taking keys over.")
class TakeOverKeysPayload(Payload):
    keys: list[Key] | None = optional("The keys, with their new owner.", list[OwnedKeyType] | None)


@strawberry.type(name="Receipt", description="A new key, or how something outside the database went after the commit.")
class ReceiptType:
    summary: str = doc("For people.")
    ok: bool = doc("Whether it went well. The save stands either way.")
    token: str | None = doc("A new key's token, which can't be had again.")


@strawberry.input(description="A new key.")
class CreateApiKeyInput:
    agent_id: strawberry.ID = doc("Its agent.")
    name: str = doc("What it is for. No two keys of an agent have the same.")
    scope: KeyScope = doc("Only an admin makes a key with AGENT.", default=KeyScope.INVOKE)
    expires_in: str | None = optional(
        "How long it works, such as `12h` or `90d`. By default for ever, or as long as the token that asks."
    )


@strawberry.input(description="Names a key.")
class RevokeApiKeyInput:
    agent_id: strawberry.ID = doc("Its agent.")
    id: strawberry.ID = doc("Its id or its name.")


@strawberry.input(description="Names a key that is to get a new token.")
class RotateApiKeyInput(RevokeApiKeyInput):
    keep_old_for: str | None = optional(
        "How long the old token still works, such as `1h`. By default it stops at once."
    )


@strawberry.type(description="The result of making or rotating a key.")
class ApiKeyPayload(Payload):
    api_key: Key | None = optional("The key.", ApiKeyType | None)
    token: str | None = optional("Shown only now.")


@strawberry.input(description="Names one of the calling agent's secrets.")
class FetchSecretInput:
    alias: str = doc("A key of `environment.secrets`.")


@strawberry.type(description="The result of a fetch.")
class FetchSecretPayload(Payload):
    value: str | None = optional("The secret.")


@strawberry.type
class KeyQuery:
    @computed("The keys of all agents, or those that one user owns, oldest first. For admins.", list[OwnedKeyType])
    async def owned_keys(self, info: Info, owner_id: strawberry.ID | None = None) -> list[Key]:
        return await info.context.read(keys.list_owned_keys, owner_id)


@strawberry.type
class KeyMutation:
    @answering
    async def take_over_keys(self, info: Info, input: TakeOverKeysInput) -> TakeOverKeysPayload:
        """Become the owner of keys, so that they outlast their owner's access, or work again. For admins."""
        return TakeOverKeysPayload(keys=await info.context.write(keys.take_over_keys, input.ids))

    @answering
    async def create_api_key(self, info: Info, input: CreateApiKeyInput) -> ApiKeyPayload:
        """Make a key for an agent."""
        key, token = await info.context.write(
            keys.create_key, input.agent_id, input.name, input.scope, input.expires_in
        )
        return ApiKeyPayload(api_key=key, token=token)

    @answering
    async def rotate_api_key(self, info: Info, input: RotateApiKeyInput) -> ApiKeyPayload:
        """Give a key a new token. It keeps its end users and its conversations. For its owner, and admins."""
        key, token = await info.context.write(keys.rotate_key, input.agent_id, input.id, input.keep_old_for)
        return ApiKeyPayload(api_key=key, token=token)

    @answering
    async def revoke_api_key(self, info: Info, input: RevokeApiKeyInput) -> DeletePayload:
        """Make a key useless from now on."""
        key = await info.context.write(revoke_api_key, input.agent_id, input.id)
        return DeletePayload(deleted_id=strawberry.ID(key.id))

    @answering
    async def fetch_secret(self, info: Info, input: FetchSecretInput) -> FetchSecretPayload:
        """For an AGENT key or a run token: the value of a secret that is bound to its agent. Each fetch is audited."""
        return FetchSecretPayload(value=await info.context.write(secret_fetching.fetch_secret, input.alias))
