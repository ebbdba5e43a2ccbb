"""The chat beside the editor."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

from sse_starlette import EventSourceResponse
from starlette.responses import Response

from retinue.agents.heads import get_agent
from retinue.auth.credentials import authenticate
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.ids import new_id
from retinue.core.paging import Window
from retinue.resolver.resolution import Selection
from retinue.runtime import accept, records
from retinue.runtime.events import TextDelta
from retinue.runtime.tables import Event, Run
from retinue.web.visit import Pages, Visit

pages = Pages()


@dataclass(frozen=True)
class Turn:
    run: Run
    events: list[Event]

    @property
    def writing(self) -> str:
        """The answer that is under way."""
        return "".join(event.data["text"] for event in self.events if event.kind == TextDelta.kind)


def _turn(session: Session, actor: Actor, run_id: str) -> Turn:
    return Turn(records.get_run(session, actor, run_id), records.events_after(session, run_id))


def _pane(session: Session, actor: Actor, agent_id: str, conversation_id: str, window: Window) -> dict[str, Any]:
    agent = get_agent(session, actor, agent_id)
    page = records.list_runs(session, actor, window, agent, conversation_id) if conversation_id else None
    runs = page.items[::-1] if page else []
    return {
        "agent": agent,
        "conversation_id": conversation_id if runs else "",
        "conversations": records.list_conversations(session, actor, Window(), agent).items,
        "page": page,
        "turns": list(map(Turn, runs, records.events_of(session, runs))),
    }


async def _show(visit: Visit, conversation_id: str) -> Response:
    pane = await visit.read(_pane, visit.path["id"], conversation_id, visit.window)
    template = "chat/turns.html" if visit.text("cursor") else "chat/pane.html"
    return visit.render(template, **pane, draft=bool(visit.text("draft")), idempotency_key=new_id("form"))


@pages.get("/agents/{id}/chat")
async def open_chat(visit: Visit) -> Response:
    return await _show(visit, visit.text("conversation"))


@pages.post("/agents/{id}/chat")
async def send(visit: Visit) -> Response:
    request = accept.RunRequest(
        visit.text("message"),
        Selection(visit.path["id"], draft=bool(visit.text("draft"))),
        visit.text("conversation") or None,
        idempotency_key=visit.text("idempotency_key"),
    )
    run = await visit.write(accept.start_run, request, visit.installation.launcher)
    return await _show(visit, run.conversation_id)


@pages.post("/runs/{id}/cancel")
async def cancel(visit: Visit) -> Response:
    await visit.write(accept.cancel_run, visit.path["id"])
    return visit.redirect("runs", visit.path["id"]) if visit.text("reload") else Response(status_code=204)


@pages.get("/runs/{id}/stream")
async def stream(visit: Visit) -> Response:
    """Each message is the whole turn, so a browser that reconnects has missed nothing."""
    run = await visit.read(records.get_run, visit.path["id"])

    async def turns() -> AsyncIterator[dict[str, object]]:
        async for _ in visit.installation.feed.follow(visit.actor, run.id):
            if not await visit.database.read(authenticate, *visit.request.state.credential):
                return
            turn = await visit.read(_turn, run.id)
            yield {
                "event": "done" if turn.run.finished_at else "turn",
                "retry": 1000,
                "data": visit.html("chat/turn.html", turn=turn),
            }

    return EventSourceResponse(turns())
