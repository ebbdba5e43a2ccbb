"""The Configure view: its tabs, the draft behind them, and saving."""

import asyncio
import json
from typing import Any

from starlette.responses import Response

from retinue.agents import drafts
from retinue.agents.heads import Lock, get_agent
from retinue.agents.revisions import get_revision
from retinue.agents.saving import Conflict
from retinue.agents.versions import RunTarget
from retinue.core.actor import Actor
from retinue.core.db import Session
from retinue.core.paths import parse_path
from retinue.core.problems import Code, Refused, refusal
from retinue.documents import editing
from retinue.documents.outcome import Outcome
from retinue.resolver.instructions import joined
from retinue.resolver.resolution import Selection, resolve
from retinue.serving.widget.keys import embed_keys_of
from retinue.spec.base import Control, Tab
from retinue.spec.fields import field_of
from retinue.spec.patch import leaves
from retinue.spec.views import View
from retinue.web.document import document_parts
from retinue.web.editor_state import EditorState, field_at_fault, groups_on, load_state, tab_of
from retinue.web.flow_edits import keep_flow_typing
from retinue.web.form_values import from_text
from retinue.web.frame import show_view
from retinue.web.publish_view import publish_view
from retinue.web.rendering import TEMPLATES
from retinue.web.visit import Pages, Visit

pages = Pages("/agents/{id}")

TEMPLATES.globals.update(tabs=list(Tab), groups_on=groups_on, field_at_fault=field_at_fault)


async def editor_state(visit: Visit) -> EditorState:
    return await visit.read(load_state, visit.path["id"])


def current_tab(visit: Visit) -> Tab | View:
    name = visit.path.get("tab") or visit.text("tab") or Tab.GENERAL
    try:
        return View(name) if name in list(View) else Tab(name)
    except ValueError:
        raise refusal(Code.NOT_FOUND, "There is no such tab.") from None


async def show_editor(visit: Visit, **context: Any) -> Response:
    return await show_tab(visit, await editor_state(visit), current_tab(visit), **context)


async def show_tab(visit: Visit, state: EditorState, tab: Tab | View, status: int = 200, **context: Any) -> Response:
    return await show_view(visit, state, "configure", status, tab=tab, **await _parts(visit, state, tab), **context)


async def _parts(visit: Visit, state: EditorState, tab: Tab | View, typed: str | None = None) -> dict[str, Any]:
    if tab is View.PUBLISH:
        (embed_keys,) = await visit.database.read(embed_keys_of, [state.agent])
        return {"publishing": await visit.read(publish_view, state, visit.window), "embed_keys": embed_keys}
    return await document_parts(visit, state, typed) if tab is Tab.ADVANCED else {}


@pages.post("/draft")
async def keep_typing(visit: Visit) -> Response:
    """Takes the controls that were touched, by path, and answers with the parts of the page that follow."""
    texts = {name.removeprefix("field:"): visit.text(name) for name in visit.form if name.startswith("field:")}
    writer = drafts.Writer(visit.text("writer")[:64], visit.number("shown_at") / 1000) if visit.text("writer") else None
    typed = texts.pop("yaml", None)
    read = None if typed is None else await asyncio.to_thread(editing.read_typed, typed, visit.text("yaml_base"))

    def edit(session: Session, actor: Actor, agent_id: str, revision: int) -> None:
        if read:
            editing.type_text(session, actor, agent_id, revision, read, writer)
        _edit(session, actor, agent_id, revision, texts, writer)

    await visit.write(edit, visit.path["id"], visit.expected_revision)
    state, tab = await editor_state(visit), current_tab(visit)
    parts = await _parts(visit, state, tab, None if texts else typed)
    return visit.render("agents/draft_status.html", state=state, agent=state.agent, tab=tab, typed=typed, **parts)


def _edit(
    session: Session, actor: Actor, agent_id: str, revision: int, texts: dict[str, str], writer: drafts.Writer | None
) -> None:
    agent = get_agent(session, actor, agent_id, Lock.CHANGE)
    texts = keep_flow_typing(session, actor, agent_id, revision, texts, writer)
    seen = leaves(get_revision(session, agent, revision).stored.document(session))
    edits = {}
    for name, text in texts.items():
        path = parse_path(name)
        field = field_of(path)
        if field is None or (field.editor.control is Control.FILES and not field.merges_by_key):
            raise refusal(Code.INVALID, "This field is not edited as text.", name)
        edits[path] = from_text(field, text, seen.get(path))
    drafts.edit_draft(session, actor, agent_id, revision, edits, writer)


@pages.post("/reset")
async def reset_field(visit: Visit) -> Response:
    path = parse_path(visit.text("path"))
    await visit.write(drafts.edit_draft, visit.path["id"], visit.expected_revision, {path: None})
    return await show_editor(visit, focus=visit.text("path"))


@pages.post("/save")
async def save(visit: Visit) -> Response:
    try:
        outcome, _ = await visit.write(save_draft, visit.path["id"], visit)
    except Conflict:
        return await show_conflict(visit)
    except Refused:
        state = await editor_state(visit)
        tab = next(filter(None, map(tab_of, state.errors)), Tab.ADVANCED if state.draft.commands else None)
        if tab is None:
            raise
        response = await show_tab(visit, state, tab, 400, focus="invalid")
        response.headers["HX-Replace-Url"] = visit.url("agents", state.agent.id, tab)
        return response
    if outcome.receipts:
        return visit.dialog("agents/dialogs/receipts.html", receipts=outcome.receipts)
    response = await _go_on(visit)
    response.headers["HX-Trigger"] = json.dumps({"agents-changed": {"target": "body"}})
    return response


async def show_conflict(visit: Visit) -> Response:
    state = await editor_state(visit)
    rows = await visit.database.read(drafts.compare_draft, state.agent, state.draft)
    return visit.dialog("agents/dialogs/conflict.html", 409, state=state, agent=state.agent, rows=rows)


def save_draft(session: Session, actor: Actor, agent_id: str, visit: Visit) -> tuple[Outcome, int]:
    """With the revision that it leaves."""
    if visit.text("compared"):
        chosen = (name for name in visit.form if name.startswith("keep:"))
        keep_mine = {parse_path(name.removeprefix("keep:")): visit.text(name) == "mine" for name in chosen}
        drafts.rebase_draft(session, actor, agent_id, visit.number("compared"), keep_mine)
    return editing.save_draft(session, actor, agent_id), get_agent(session, actor, agent_id).revision


@pages.post("/discard")
async def discard(visit: Visit) -> Response:
    await visit.write(drafts.discard_draft, visit.path["id"])
    return await _go_on(visit)


async def _go_on(visit: Visit) -> Response:
    if visit.text("to"):
        return visit.redirect("agents", visit.text("to"))
    if visit.text("view") not in ("", "configure", *View):
        return visit.redirect("agents", visit.path["id"], visit.text("view"))
    return await show_editor(visit)


@pages.get("/dialogs/preview")
async def preview(visit: Visit) -> Response:
    state = await editor_state(visit)
    selection = Selection(state.agent.id, draft=bool(state.changes and not state.errors), target=RunTarget.HEAD)
    resolution = await visit.read(resolve, selection)
    instructions = joined(resolution.instructions)
    return visit.dialog(
        "agents/dialogs/preview.html", agent=state.agent, resolution=resolution, instructions=instructions
    )


@pages.get("/dialogs/{name}")
async def dialog(visit: Visit) -> Response:
    if visit.path["name"] not in ("review", "discard", "leave", "readiness"):
        raise refusal(Code.NOT_FOUND, "There is no such dialog.")
    state = await editor_state(visit)
    parts = await document_parts(visit, state) if state.draft.commands else {}
    return visit.dialog(f"agents/dialogs/{visit.path['name']}.html", state=state, agent=state.agent, **parts)


@pages.get()
@pages.get("/{tab}")
async def configure(visit: Visit) -> Response:
    return await show_editor(visit)
