"""What an agent's document asks of its channels: operations that are done once, and edits from the YAML editor.

A draft keeps only the channels that were touched, so that a save undoes nothing that was done meanwhile to the others.
"""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from retinue.core.data.canonical import Document, Json, same
from retinue.core.data.paths import Path
from retinue.core.data.validation import Fault, Identifier, Value, raise_faults
from retinue.core.db import Session
from retinue.documents.kinds.agent_channels import CHANNELS, channels_section, parse_rows, rows_by_id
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


def edited_rows(session: Session, agent_key: int, drafted: Document, was: list[Json], becomes: list[Json]) -> Document:
    """Return the draft's channel edits after some typing.

    `was` and `becomes` hold the section of the earlier text and of the typed one, or are empty if that text has none.
    """
    if not becomes:
        return {}
    parse_rows(becomes[0])
    saved = rows_by_id(channels_section(session, agent_key, with_revisions=True))
    old = rows_by_id({CHANNELS: was[0] or []}) if was else saved
    new = rows_by_id({CHANNELS: becomes[0] or []})
    touched = {name: new.get(name) for name in old | new if not same(old.get(name), new.get(name))}
    edits = {name: row for name, row in (drafted.get(CHANNELS, {}) | touched).items() if not same(row, saved.get(name))}
    return {CHANNELS: edits} if edits else {}


def drafted_section(session: Session, agent_key: int, drafted: Document) -> Document:
    """Return the saved channels, with their revisions, as the draft changes them."""
    rows = rows_by_id(channels_section(session, agent_key, with_revisions=True)) | drafted.get(CHANNELS, {})
    return {CHANNELS: list(filter(None, rows.values()))} if rows else {}
