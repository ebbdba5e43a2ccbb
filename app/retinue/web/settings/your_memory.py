"""The page on which anyone who is signed in sees and deletes what agents remember of them."""

from starlette.responses import Response

from retinue.turns import remembered
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/your-memory")


@pages.get()
async def show(visit: Visit) -> Response:
    return visit.render("memory/yours.html", page=await visit.read(remembered.list_remembered, visit.window))


@pages.post("/entries/{id}/delete")
async def forget_entry(visit: Visit) -> Response:
    await visit.write(remembered.forget_entry, visit.path["id"])
    return visit.redirect("your-memory", cursor=visit.text("cursor"))


@pages.get("/delete")
async def forget_dialog(visit: Visit) -> Response:
    return visit.dialog("memory/dialogs/forget_everything.html")


@pages.post("/delete")
async def forget_everything(visit: Visit) -> Response:
    await visit.write(remembered.forget_everything)
    return visit.redirect("your-memory")
