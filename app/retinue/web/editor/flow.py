"""The buttons and dialogs of the Flow view. The view itself is served by the editor, like a tab."""

from collections.abc import Callable

from starlette.responses import Response

from retinue.agents.drafts.draft_edits import change_document
from retinue.agents.heads import list_agents
from retinue.catalog.entries import EntryKind
from retinue.catalog.secrets.store import list_secrets
from retinue.core.data.canonical import Document
from retinue.core.data.paths import Path, parse_path
from retinue.core.db.paging import MAX_PAGE, Window
from retinue.spec.views import View
from retinue.web.editor.configure import editor_state
from retinue.web.editor.flow_view import FlowView
from retinue.web.editor.frame import show_view
from retinue.web.editor.typed_edits import seen_by
from retinue.web.flow import edits
from retinue.web.framework.rendering import TEMPLATES
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/agents/{id}/flow")

TEMPLATES.globals.update(FlowView=FlowView)


async def _show(visit: Visit, place: Path = ()) -> Response:
    return await show_view(visit, await editor_state(visit), View.FLOW, tab=View.FLOW, place=place)


async def _change(visit: Visit, change: Callable[..., Path], *arguments: str) -> Response:
    path = parse_path(visit.text("path"))
    texts = [visit.text(name).strip() for name in arguments]

    def edit(document: Document) -> Path:
        return change(document, path, *texts)

    return await _show(visit, await visit.write(change_document, visit.path["id"], seen_by(visit), edit))


@pages.post("/redraw")
async def redraw_flow(visit: Visit) -> Response:
    """Draw the view again after a choice that decides which controls apply.

    This is a POST so that it can carry which entries are unfolded.
    """
    return await _show(visit)


@pages.get("/add")
async def add_dialog(visit: Visit) -> Response:
    state = await editor_state(visit)
    group = edits.group_at(state.document, parse_path(visit.text("path")), lambda group: group.adding)
    return visit.dialog("flow/add.html", agent=state.agent, group=group)


@pages.post("/add")
async def add_to_flow(visit: Visit) -> Response:
    return await _change(visit, edits.add_entry, "name", "kind")


@pages.get("/rename")
async def rename_dialog(visit: Visit) -> Response:
    state = await editor_state(visit)
    group = edits.group_at(state.document, parse_path(visit.text("path")), lambda group: group.style == "entry")
    return visit.dialog("flow/rename.html", agent=state.agent, group=group)


@pages.post("/rename")
async def rename_in_flow(visit: Visit) -> Response:
    return await _change(visit, edits.rename_entry, "name")


@pages.post("/change")
async def change_flow(visit: Visit) -> Response:
    return await _change(visit, edits.act, "op", "kind")


@pages.get("/names")
async def suggested_names(visit: Visit) -> Response:
    """List the names that the controls suggest.

    They load after the view, which therefore costs the same whatever the size of the catalog.
    """
    state = await editor_state(visit)
    agents = await visit.read(list_agents, Window(MAX_PAGE))
    names = {
        "agents": [agent.id for agent in agents.items if agent.id != state.agent.id],
        "secrets": [secret.name for secret in await visit.read(list_secrets)],
        "servers": sorted(state.catalog.entries(EntryKind.MCP_SERVER)),
        "tools": sorted(state.shown.access.offer.tools),
    }
    return visit.render("flow/names.html", names={kind: found[:MAX_PAGE] for kind, found in names.items()})
