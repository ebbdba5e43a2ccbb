"""Runs, with their events and snapshots."""

from starlette.responses import Response

from retinue.runtime import records
from retinue.runtime.pauses import pauses_of
from retinue.runtime.pinned import instructions_of, offers_of
from retinue.web.editor import editor_state
from retinue.web.frame import show_view
from retinue.web.rendering import TEMPLATES
from retinue.web.visit import Pages, Visit

pages = Pages()

TEMPLATES.globals.update(cost_of=records.cost_of)


@pages.get("/agents/{id}/activity")
async def activity(visit: Visit) -> Response:
    state = await editor_state(visit)
    return await show_view(
        visit, state, "activity", page=await visit.read(records.list_runs, visit.window, state.agent)
    )


@pages.get("/runs")
async def all_runs(visit: Visit) -> Response:
    return visit.render("runs/all.html", page=await visit.read(records.list_runs, visit.window))


@pages.get("/runs/{id}")
async def one_run(visit: Visit) -> Response:
    run = await visit.read(records.get_run, visit.path["id"])
    events = await visit.database.read(records.events_after, run.id)
    (instructions,) = await visit.database.read(instructions_of, [run])
    (offer,), (pauses,) = await visit.database.read(offers_of, [run]), await visit.database.read(pauses_of, [run])
    (extraction,) = await visit.database.read(records.extractions_of, [run])
    shown = {"events": events, "instructions": instructions, "offer": offer, "pauses": pauses, "extraction": extraction}
    return visit.render("runs/run.html", run=run, **shown)


@pages.get("/runs/{id}/extraction")
async def extraction_status(visit: Visit) -> Response:
    run = await visit.read(records.get_run, visit.path["id"])
    (extraction,) = await visit.database.read(records.extractions_of, [run])
    return visit.render("runs/extraction.html", extraction=extraction) if extraction else Response(status_code=204)
