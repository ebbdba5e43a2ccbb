"""The secrets that each user keeps for the runs that they start."""

from datetime import datetime

import strawberry
from strawberry import Parent

from retinue.catalog.secrets import users
from retinue.catalog.secrets.tables import UserSecret
from retinue_graph.framework.common import (
    AtRevisionInput,
    DeletePayload,
    IdInput,
    Payload,
    answering,
    computed,
    doc,
    optional,
)
from retinue_graph.framework.context import Info


@strawberry.type(name="UserSecret", description="A sealed value of your own. No field returns the value itself.")
class UserSecretType:
    revision: int = doc("Pass it as `expectedRevision`.")
    updated_at: datetime = doc("When the value was stored.")

    @computed("The name that agents give as `user_secret`.")
    @staticmethod
    def id(secret: Parent[UserSecret]) -> strawberry.ID:
        return strawberry.ID(secret.name)


@strawberry.type(description="The result of a change to a secret of your own.")
class UserSecretPayload(Payload):
    user_secret: UserSecret | None = optional("The secret as saved.", UserSecretType | None)


@strawberry.input(description="A new secret of your own.")
class CreateUserSecretInput(IdInput):
    value: str = doc("It is sealed, and never shown again.")


@strawberry.input(description="A new value for a secret of your own.")
class RotateUserSecretInput(AtRevisionInput):
    value: str = doc("It is sealed, and never shown again.")


@strawberry.type
class UserSecretQuery:
    @computed("Your own secrets, by name.", list[UserSecretType])
    async def user_secrets(self, info: Info) -> list[UserSecret]:
        return await info.context.read(users.list_user_secrets)


@strawberry.type
class UserSecretMutation:
    @answering
    async def create_user_secret(self, info: Info, input: CreateUserSecretInput) -> UserSecretPayload:
        """Seal a value for the runs that you start."""
        return UserSecretPayload(user_secret=await info.context.write(users.create_user_secret, input.id, input.value))

    @answering
    async def rotate_user_secret(self, info: Info, input: RotateUserSecretInput) -> UserSecretPayload:
        """Replace the value. The old one is not kept."""
        secret = await info.context.write(users.rotate_user_secret, input.id, input.expected_revision, input.value)
        return UserSecretPayload(user_secret=secret)

    @answering
    async def delete_user_secret(self, info: Info, input: AtRevisionInput) -> DeletePayload:
        """Delete a secret of your own. Agents that ask for it no longer run for you."""
        await info.context.write(users.delete_user_secret, input.id, input.expected_revision)
        return DeletePayload(deleted_id=input.id)
