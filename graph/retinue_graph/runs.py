from collections.abc import AsyncGenerator
from dataclasses import replace
from enum import Enum
from typing import Any

import strawberry
from strawberry.scalars import JSON

from retinue.agents.heads import SavedAgent, get_agent
from retinue.core.paging import Window
from retinue.core.problems import Code, refusal
from retinue.runtime import accept, records
from retinue.runtime.tables import Conversation, Event, Run
from retinue_graph.common import IdInput, Listing, Payload, answering, computed, connection, doc, optional
from retinue_graph.config import Changes, to_patch
from retinue_graph.context import Info
from retinue_graph.preview import ResolveInput
from retinue_graph.run_types import ConversationType, RunConnection, RunEvent, RunType


@strawberry.enum(description="Which state of an agent runs.")
class RunTarget(Enum):
    HEAD = "head"
    LIVE = "live"


@strawberry.input(
    description="A message to answer. With no agent and no config: the conversation's agent, or the default."
)
class StartRunInput(ResolveInput):
    message: str = doc("What the user says.")
    conversation_id: strawberry.ID | None = optional("A conversation of yours to continue.")
    conversation_overrides: Any = optional(
        "Overrides that stay with the conversation until its agent changes.", Changes | None
    )
    target: RunTarget | None = optional("Left out: the live version if there is one, else the head.")
    response_schema: Any = optional("A JSON Schema of an object, which the result must fit.", JSON | None)
    idempotency_key: str | None = optional("A retry with the same key returns the same run.")
    wait: bool = doc("Answer only when the run has ended.", default=False)


@strawberry.type(description="A run, or why there is none. A run that failed is a run: see `Run.problem`.")
class RunPayload(Payload):
    run: Run | None = optional("The run.", RunType | None)


async def _agent(info: Info, agent_id: str | None) -> SavedAgent | None:
    return None if agent_id is None else await info.context.read(get_agent, agent_id)


@strawberry.type
class RunQuery:
    @computed("One run, or null.", RunType | None)
    async def run(self, info: Info, id: strawberry.ID) -> Run | None:
        return await info.context.read(records.find_run, id)

    @computed("Everyone's runs, newest first.", RunConnection)
    async def runs(
        self, info: Info, first: int = 50, after: str | None = None, agent_id: strawberry.ID | None = None
    ) -> Listing[Run]:
        return Listing(await info.context.read(records.list_runs, Window(first, after), await _agent(info, agent_id)))

    @computed("One conversation.", ConversationType)
    async def conversation(self, info: Info, id: strawberry.ID) -> Conversation:
        return await info.context.read(records.get_conversation, id)

    @computed("Your own conversations, the latest first.", connection("Conversation", ConversationType))
    async def conversations(
        self, info: Info, first: int = 50, after: str | None = None, agent_id: strawberry.ID | None = None
    ) -> Listing[Conversation]:
        agent = await _agent(info, agent_id)
        return Listing(await info.context.read(records.list_conversations, Window(first, after), agent))


@strawberry.type
class RunMutation:
    @answering
    async def start_run(self, info: Info, input: StartRunInput) -> RunPayload:
        """Pin a snapshot and queue the run. With a blocker, nothing is stored and no model is asked."""
        if input.target is RunTarget.LIVE:
            raise refusal(Code.NOT_READY, "The agent has no live version.", "target")
        selection = replace(input.selection(), conversation_overrides=to_patch(input.conversation_overrides))
        request = accept.RunRequest(
            input.message, selection, input.conversation_id, input.response_schema, input.idempotency_key
        )
        context = info.context
        run = await context.write(accept.start_run, request, context.installation.launcher)
        return RunPayload(run=await context.installation.feed.settled(context.actor, run.id) if input.wait else run)

    @answering
    async def cancel_run(self, info: Info, input: IdInput) -> RunPayload:
        """End a run now. What it had written of its answer is kept."""
        return RunPayload(run=await info.context.write(accept.cancel_run, input.id))


@strawberry.type(description="Over graphql-transport-ws, or server-sent events.")
class Subscription:
    @strawberry.subscription(  # type: ignore[untyped-decorator]
        description="A run's events until it has ended. To resume, pass the last `sequence` seen as `after`.",
        graphql_type=RunEvent,
    )
    async def run_events(
        self, info: Info, run_id: strawberry.ID, after: int | None = None
    ) -> AsyncGenerator[Event, None]:
        async for events in info.context.installation.feed.follow(info.context.actor, run_id, after or 0):
            await info.context.refresh()
            for event in events:
                yield event
