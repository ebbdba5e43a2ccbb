"""The chat beside the editor."""

from dataclasses import replace
from typing import Any

from sse_starlette import EventSourceResponse
from starlette.responses import Response

from retinue.agents.heads import agents_by_key, get_agent, list_agents
from retinue.agents.versions.versions import RunTarget, version_numbers
from retinue.conversations.content import Content
from retinue.core.actor import Actor, Permission
from retinue.core.db import Session
from retinue.core.db.paging import MAX_PAGE, Window
from retinue.core.ids import new_id
from retinue.flows.inspection import flow_status
from retinue.resolver.capabilities import CapabilityStatus
from retinue.resolver.resolution import Selection, resolve
from retinue.runtime import records
from retinue.runtime.feed import may_read
from retinue.runtime.options import CallOptions
from retinue.runtime.start import accept
from retinue.spec.patch import Patch
from retinue.turns.members import members_own
from retinue.turns.start import Sender, start_turn
from retinue.web.chat.streaming import shown_turns, turn_events
from retinue.web.framework.visit import Pages, Visit

pages = Pages()
MAX_VERSIONS = 50


def _switched_off(session: Session, actor: Actor, selection: Selection, conversation_id: str, off: list[str]) -> Patch:
    """The tool menu's choices, as overrides that add to the agent's own denies."""
    if not off and not (conversation_id and records.get_conversation(session, actor, conversation_id).overrides):
        return Patch()
    denied = resolve(session, actor, selection).config.tools.disabled
    return Patch({("tools", "disabled"): list(dict.fromkeys([*denied, *off]))})


def _pane(session: Session, actor: Actor, agent_id: str, conversation_id: str, window: Window) -> dict[str, Any]:
    agent = get_agent(session, actor, agent_id)
    # The conversation may have gone on to other agents, but this one must have had a part in it.
    known = conversation_id and records.list_runs(session, actor, Window(1), agent, conversation_id).items
    conversation = records.get_conversation(session, actor, conversation_id) if known else None
    page = records.list_runs(session, actor, window, None, conversation_id) if known else None
    latest = (
        agents_by_key(session, actor, [conversation.agent_key])[0] if conversation and conversation.agent_key else None
    )
    answering = latest or agent
    overrides = conversation.overrides if conversation else {}
    runs = page.items[::-1] if page else []
    denied = answering.stored.config.tools.disabled
    return {
        "off": [name for name in overrides.get("tools.disabled") or () if name not in denied],
        "agent": agent,
        "answering": answering,
        "conversation_id": conversation_id if known else "",
        "conversations": records.list_conversations(session, actor, Window(), agent, ~members_own(actor)).items,
        "versions": version_numbers(session, agent)[:MAX_VERSIONS] if agent.live_version else [],
        "page": page,
        "flow": flow_status(session, actor, conversation_id) if known else None,
        **shown_turns(session, runs, debugging=True, may_replace=not window.after),
    }


async def _show(visit: Visit, conversation_id: str) -> Response:
    pane = await visit.read(_pane, visit.path["id"], conversation_id, visit.window)
    template = "chat/turns.html" if visit.text("cursor") else "chat/pane.html"
    tried = {"draft": bool(visit.text("draft")), "version": visit.number("version", 0)}
    return visit.render(template, **pane, **tried, idempotency_key=new_id("form"))


def _selection(visit: Visit) -> Selection:
    """Return what the pane tries of its own agent: the draft, a version or the head."""
    target = visit.number("version", 0) or RunTarget.HEAD
    return Selection(visit.path["id"], draft=bool(visit.text("draft")), target=target)


@pages.get("/agents/{id}/chat")
async def open_chat(visit: Visit) -> Response:
    return await _show(visit, visit.text("conversation"))


@pages.post("/agents/{id}/chat")
async def send(visit: Visit) -> Response:
    visit.actor.require(Permission.RUN)
    answering = visit.text("answering") or visit.path["id"]
    chosen = visit.text("agent").strip() or answering
    conversation_id = visit.text("conversation")
    selection = _selection(visit) if chosen == visit.path["id"] else Selection(chosen, target=RunTarget.HEAD)
    off = Patch()
    if chosen == answering:  # The tool menu was about that agent's tools.
        off = await visit.read(_switched_off, selection, conversation_id, list(map(str, visit.form.getlist("off"))))
    request = accept.RunRequest(
        Content.of(visit.text("message")),
        replace(selection, conversation_overrides=off),
        conversation_id or None,
        idempotency_key=visit.text("idempotency_key"),
        attachments=tuple(map(str, visit.form.getlist("attachments"))),
        options=CallOptions(keep_history=bool(visit.text("keep_history"))),
    )
    sender = Sender(visit.text("identity_token").strip() or None, visit.request.client and visit.request.client.host)
    run = await start_turn(visit.database, visit.actor, request, sender, visit.installation.launcher)
    return await _show(visit, run.conversation_id)


@pages.get("/agents/{id}/chat/tools")
async def tool_menu(visit: Visit) -> Response:
    resolution = await visit.read(resolve, _selection(visit))
    page = resolution.assessment.capabilities.tools.page(Window(MAX_PAGE), CapabilityStatus.AVAILABLE)
    return visit.render("chat/tools.html", page=page, off=visit.query.getlist("off"))


@pages.get("/agents/{id}/chat/agents")
async def agent_menu(visit: Visit) -> Response:
    page = await visit.read(list_agents, Window(MAX_PAGE))
    choices = [(agent.id, agent.name) for agent in page.items]
    return visit.render("chat/agents.html", page=page, choices=choices, current=visit.path["id"])


@pages.get("/conversations/{id}/flow")
async def flow_panel(visit: Visit) -> Response:
    return visit.render("chat/flow.html", flow=await visit.read(flow_status, visit.path["id"]))


@pages.post("/runs/{id}/cancel")
async def cancel(visit: Visit) -> Response:
    await visit.write(accept.cancel_run, visit.path["id"])
    return visit.redirect("runs", visit.path["id"]) if visit.text("reload") else Response(status_code=204)


@pages.get("/runs/{id}/stream")
async def stream(visit: Visit) -> Response:
    run = await visit.read(records.get_run, visit.path["id"])
    return EventSourceResponse(turn_events(visit, run.id, may_read(visit.actor, run.id), debugging=True))
