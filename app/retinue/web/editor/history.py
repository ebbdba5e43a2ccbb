"""The History view: comparing and restoring revisions, and putting back text that was set aside."""

from starlette.responses import Response

from retinue.agents import revisions, saving
from retinue.agents.drafts.draft_edits import put_back
from retinue.agents.managed import editable_agent
from retinue.web.editor.configure import editor_state
from retinue.web.editor.frame import show_view
from retinue.web.editor.typed_edits import seen_by
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/agents/{id}")


@pages.get("/history")
async def history(visit: Visit) -> Response:
    state = await editor_state(visit)
    after = visit.number("after", state.agent.revision)
    before = visit.number("before", await visit.database.read(revisions.revision_before, state.agent, after))
    (page,) = await visit.database.read(revisions.revision_pages, [(state.agent, visit.window)])
    changes = await visit.database.read(revisions.compare_revisions, state.agent, before, after)
    return await show_view(visit, state, "history", page=page, before=before, after=after, changes=changes)


@pages.post("/restore")
async def restore(visit: Visit) -> Response:
    await visit.write(editable_agent, visit.path["id"])
    await visit.write(saving.restore_revision, visit.path["id"], visit.expected_revision, visit.number("revision"))
    return visit.redirect("agents", visit.path["id"], "history")


@pages.post("/put-back")
async def put_text_back(visit: Visit) -> Response:
    await visit.write(put_back, visit.path["id"], seen_by(visit), visit.text("text"))
    return visit.redirect("agents", visit.path["id"], "history")
