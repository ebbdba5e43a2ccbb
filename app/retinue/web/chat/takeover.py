"""The page on which a responder writes with the person of a handoff."""

from starlette.responses import Response

from retinue.serving import takeover
from retinue.serving.inbox_rows import facts_of
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/inbox/{id}/takeover")

_DONE = {"HX-Trigger": "live-changed"}


@pages.get()
async def show_takeover(visit: Visit) -> Response:
    view = await visit.read(takeover.get_takeover, visit.path["id"])
    (facts,) = await visit.database.read(facts_of, [view.pause])
    return visit.render("runs/takeover.html", view=view, pause=view.pause, facts=facts)


@pages.post()
async def take_over(visit: Visit) -> Response:
    await visit.write(takeover.take_over, visit.path["id"])
    return Response(status_code=204) if visit.text("renew") else visit.redirect("inbox", visit.path["id"], "takeover")


@pages.post("/messages")
async def write(visit: Visit) -> Response:
    await visit.write(takeover.write_as_staff, visit.path["id"], visit.text("message"))
    return Response(status_code=204, headers=_DONE)


@pages.post("/leave")
async def leave(visit: Visit) -> Response:
    await visit.write(takeover.leave_takeover, visit.path["id"])
    return visit.redirect("inbox")
