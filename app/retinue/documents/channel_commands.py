"""The `channel_operations` of an agent's document: done once, and gone after the save."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from retinue.core.data.paths import Path
from retinue.core.data.validation import Fault, Identifier, Value, raise_faults
from retinue.serving.channels.model import MAX_ENDPOINTS, ChannelAction, ChannelSetup, ForeignId, NewChannel

OPERATIONS = "channel_operations"
CHANNEL_CREDENTIALS: Path = (OPERATIONS, "setup", "*", "input", "credentials", "*")


class SetupCommand(Value):
    id: Identifier = Field(description="The channel's.")
    input: ChannelSetup


class LinkRevocation(Value):
    channel_id: Identifier
    person_id: ForeignId = Field(description="The provider's id for the person, as text.")


class ChannelOperations(Value):
    """Done once, and gone after the save."""

    create: list[NewChannel] = Field(default=[], max_length=MAX_ENDPOINTS)
    setup: list[SetupCommand] = Field(default=[], max_length=MAX_ENDPOINTS)
    revoke_identity_links: list[LinkRevocation] = Field(default=[], max_length=200)

    @model_validator(mode="after")
    def _no_repeats(self) -> Self:
        def faults() -> Iterator[Fault]:
            for index, command in enumerate(self.setup):
                if any(earlier.id == command.id for earlier in self.setup[:index]):
                    yield ("setup", index), f'"{command.id}" is named twice. A save takes one action for a channel.'
            for index, revocation in enumerate(self.revoke_identity_links):
                if revocation in self.revoke_identity_links[:index]:
                    yield ("revoke_identity_links", index), "This link is named twice."

        raise_faults(faults())
        return self

    @property
    def removed(self) -> set[str]:
        return {command.id for command in self.setup if command.input.action is ChannelAction.REMOVE}
