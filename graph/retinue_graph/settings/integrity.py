"""Verifying and anchoring the log."""

import strawberry

from retinue.integrity.findings import Break, BreakKind, Verification
from retinue.integrity.heads import take_head
from retinue.integrity.verify import verify_log
from retinue_graph.framework.common import Payload, answering, computed, doc, optional
from retinue_graph.framework.context import Info
from retinue_graph.framework.derive import summary
from retinue_graph.runs.run_types import BigInt

strawberry.enum(BreakKind, name="LogBreakKind", description=summary(BreakKind))


@strawberry.type(description="The first place at which a chain is not as it was written.")
class LogBreak:
    chain: str = doc("`conversation <id>`, `agent <id>` or `instance`.")
    position: int | None = doc("The link, counted from 1. Null if the break is at no one link.", BigInt | None)
    kind: BreakKind = doc("What happened.")
    message: str = doc("The same for people, with the event or the audit entry.")


@strawberry.type(description="The result of checking the log.")
class LogVerification:
    intact: bool = doc("Whether no break was found.")
    chains: int = doc("How many chains were checked.", BigInt)
    links: int = doc("How many links were found to be as written.", BigInt)
    unchecked: int = doc("How many links were signed with a key that has been lost since.", BigInt)
    breaks: list[Break] = doc("The first break of each broken chain, up to 100.", list[LogBreak])


@strawberry.input(description="How to take the head of the log.")
class AnchorLogInput:
    previous: str | None = optional("The head that this one will replace. Refuses if the log no longer has it.")


@strawberry.type(description="The head of the log.")
class AnchorLogPayload(Payload):
    head: str | None = optional("Keep it away from the database, for `verifyLog`.")


@strawberry.type
class LogQuery:
    @computed(
        "Check every event and audit entry. Only with a `head` from `anchorLog` is a log found out that was set back "
        "as a whole. For admins.",
        LogVerification,
    )
    async def verify_log(self, info: Info, head: str | None = None) -> Verification:
        return await verify_log(info.context.database, info.context.actor, head)


@strawberry.type
class LogMutation:
    @answering
    async def anchor_log(self, info: Info, input: AnchorLogInput) -> AnchorLogPayload:
        """Anchor every chain that has moved, and return one head that stands for them all. For admins."""
        return AnchorLogPayload(head=await take_head(info.context.database, info.context.actor, input.previous))
