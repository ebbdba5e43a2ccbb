from starlette.responses import JSONResponse, Response

from retinue.runtime import pauses
from retinue.runtime.inbox import inbox, inbox_labels, inbox_size
from retinue.web.rendering import TEMPLATES
from retinue.web.visit import Pages, Visit

pages = Pages("/inbox")

TEMPLATES.globals.update(may_answer=pauses.may_answer)


@pages.get()
async def show(visit: Visit) -> Response:
    label = visit.text("label") or None
    page, labels = await visit.read(inbox, visit.window, label), await visit.read(inbox_labels)
    return visit.render("runs/inbox.html", page=page, label=label, labels=labels)


@pages.get("/count")
async def count(visit: Visit) -> Response:
    return JSONResponse(await visit.read(inbox_size))


@pages.post("/{id}")
async def answer(visit: Visit) -> Response:
    approve = {"yes": True, "no": False}.get(visit.text("approve"))
    await visit.write(pauses.answer_pause, visit.path["id"], approve, visit.text("answer"), visit.installation.launcher)
    return Response(status_code=204, headers={"HX-Refresh": "true"} if visit.text("reload") else None)
