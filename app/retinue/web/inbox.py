from starlette.responses import JSONResponse, Response

from retinue.runtime import pauses
from retinue.web.visit import Pages, Visit

pages = Pages("/inbox")


@pages.get()
async def inbox(visit: Visit) -> Response:
    return visit.render("runs/inbox.html", page=await visit.read(pauses.inbox, visit.window))


@pages.get("/count")
async def count(visit: Visit) -> Response:
    return JSONResponse(await visit.read(pauses.inbox_size))


@pages.post("/{id}")
async def answer(visit: Visit) -> Response:
    approve = {"yes": True, "no": False}.get(visit.text("approve"))
    await visit.write(pauses.answer_pause, visit.path["id"], approve, visit.text("answer"), visit.installation.launcher)
    return Response(status_code=204, headers={"HX-Refresh": "true"} if visit.text("reload") else None)
