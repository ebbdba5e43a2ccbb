"""What is done with a conversation: renaming, sharing, opening, deleting and feedback."""

from typing import Any

import strawberry

from retinue.runtime.privacy import SeenConversation
from retinue.turns import feedback, ownership
from retinue.turns.member_view import own_conversation_as_seen, own_run_as_seen
from retinue_graph.framework.common import DeletePayload, IdInput, Payload, answering, doc, optional
from retinue_graph.framework.context import Info
from retinue_graph.framework.derive import enum_type
from retinue_graph.runs.run_types import ConversationType
from retinue_graph.runs.runs import RunPayload


@strawberry.input(description="A new title for a conversation of yours.")
class RenameConversationInput(IdInput):
    title: str = doc("At most 100 characters.")


@strawberry.input(description="Whether others may read a conversation of yours.")
class ShareConversationInput(IdInput):
    shared: bool = doc("False makes it private again.", default=True)


@strawberry.input(description="A private conversation that an admin needs to read.")
class OpenConversationInput(IdInput):
    reason: str | None = optional("Why, for the audit log.")


@strawberry.input(description="Feedback on a run that you began. It replaces what you gave before.")
class RateRunInput(IdInput):
    rating: Any = optional("Thumbs up or down.", enum_type(feedback.Rating) | None)
    comment: str | None = optional("Those who may read the agent see it, even if the conversation is private.")
    share_conversation: bool | None = optional("True lets them read the conversation, as `shareConversation` does.")


@strawberry.type(description="A conversation, or why nothing was done.")
class ConversationPayload(Payload):
    conversation: SeenConversation | None = optional("The conversation.", ConversationType | None)


@strawberry.type
class ConversationMutation:
    @answering
    async def rename_conversation(self, info: Info, input: RenameConversationInput) -> ConversationPayload:
        """Give a conversation of yours another title."""
        renamed = await info.context.write(ownership.rename_conversation, input.id, input.title)
        return ConversationPayload(conversation=await info.context.read(own_conversation_as_seen, renamed))

    @answering
    async def share_conversation(self, info: Info, input: ShareConversationInput) -> ConversationPayload:
        """Let those who may read its agent read a conversation of yours, later turns included, or stop that."""
        shared = await info.context.write(ownership.share_conversation, input.id, input.shared)
        return ConversationPayload(conversation=await info.context.read(own_conversation_as_seen, shared))

    @answering
    async def open_conversation(self, info: Info, input: OpenConversationInput) -> ConversationPayload:
        """Read someone's private conversation for an hour. For admins. The audit log records it."""
        opened = await info.context.write(ownership.open_conversation_as_admin, input.id, input.reason or "")
        return ConversationPayload(conversation=opened)

    @answering
    async def delete_conversation(self, info: Info, input: IdInput) -> DeletePayload:
        """Delete a conversation of yours for good, with its runs. What it spent still counts against ceilings."""
        await info.context.write(ownership.delete_conversation, input.id)
        return DeletePayload(deleted_id=input.id)

    @answering
    async def rate_run(self, info: Info, input: RateRunInput) -> RunPayload:
        """Say what you thought of an answer. With neither a rating nor a comment, take that back."""
        shares = bool(input.share_conversation)
        rated = await info.context.write(feedback.rate_run, input.id, input.rating, input.comment, shares)
        return RunPayload(run=await info.context.read(own_run_as_seen, rated))
