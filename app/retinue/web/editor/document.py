"""An agent as a document: its YAML in the Advanced tab, its keys, and its export."""

import asyncio
from typing import Any

from starlette.responses import Response

from retinue.agents import managed
from retinue.agents.access import keys
from retinue.agents.heads import get_agent
from retinue.documents.archive import zipped
from retinue.documents.editing import Typed, draft_text
from retinue.documents.export import File, export_agents
from retinue.serving.revoking import revoke_api_key
from retinue.web.editor.state import EditorState
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/agents/{id}")


async def document_parts(visit: Visit, state: EditorState, typed: Typed | None = None) -> dict[str, Any]:
    """Return what the Advanced tab shows besides the fields."""
    return {
        "yaml": await draft_text(visit.database, visit.actor, state.agent.id, typed),
        "keys": await visit.read(keys.list_keys, state.agent.id),
    }


@pages.get("/export")
async def ask_to_export(visit: Visit) -> Response:
    """Show the export dialog or, once one of its choices has changed, only its list of what is left out."""
    agent = await visit.read(get_agent, visit.path["id"])
    if visit.text("chosen"):
        return visit.render("agents/left_out.html", exported=await _exported(visit))
    exported = await visit.database.read_slowly(export_agents, visit.actor, [agent.id], files=True)
    return visit.dialog("agents/dialogs/export.html", agent=agent, exported=exported)


async def _exported(visit: Visit) -> list[File]:
    files = bool(visit.text("files"))
    catalog = bool(visit.text("catalog"))
    return await visit.database.read_slowly(export_agents, visit.actor, [visit.path["id"]], files, catalog)


@pages.get("/export/download")
async def download(visit: Visit) -> Response:
    name = visit.path["id"]
    files = await _exported(visit)
    if len(files) == 1:
        content = files[0].text.encode()
        suffix = "yaml"
        media_type = "application/yaml"
    else:
        content = await asyncio.to_thread(zipped, ((file.path, file.text) for file in files))
        suffix = "zip"
        media_type = "application/zip"
    return Response(content, 200, {"Content-Disposition": f'attachment; filename="{name}.{suffix}"'}, media_type)


@pages.post("/unmanage")
async def unmanage(visit: Visit) -> Response:
    await visit.write(managed.set_managed, visit.path["id"], False)
    return visit.redirect("agents", visit.path["id"])


@pages.get("/keys/new")
async def ask_for_key(visit: Visit) -> Response:
    return visit.dialog("agents/dialogs/key.html", agent=await visit.read(get_agent, visit.path["id"]))


@pages.post("/keys")
async def create_key(visit: Visit) -> Response:
    fields = visit.text("name").strip(), visit.text("scope"), visit.text("expires_in") or None
    key, token = await visit.write(keys.create_key, visit.path["id"], *fields)
    return visit.dialog("settings/dialogs/shown_once.html", title=key.name, label="Token", value=token)


@pages.get("/keys/{key}/rotate")
async def ask_to_rotate(visit: Visit) -> Response:
    key = await visit.read(keys.get_key, visit.path["id"], visit.path["key"])
    return visit.dialog("agents/dialogs/rotate_key.html", key=key)


@pages.post("/keys/{key}/rotate")
async def rotate_key(visit: Visit) -> Response:
    overlap = visit.text("keep_old_for") or None
    key, token = await visit.write(keys.rotate_key, visit.path["id"], visit.path["key"], overlap)
    return visit.dialog("settings/dialogs/shown_once.html", title=key.name, label="Token", value=token)


@pages.get("/keys/{key}/revoke")
async def ask_to_revoke(visit: Visit) -> Response:
    key = await visit.read(keys.get_key, visit.path["id"], visit.path["key"])
    return visit.dialog("agents/dialogs/revoke_key.html", key=key)


@pages.post("/keys/{key}/revoke")
async def revoke_key(visit: Visit) -> Response:
    await visit.write(revoke_api_key, visit.path["id"], visit.path["key"])
    return visit.redirect("agents", visit.path["id"], visit.text("tab") or "advanced")
