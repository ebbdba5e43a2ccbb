"""The monthly ceilings of persons, in Settings."""

from starlette.responses import Response

from retinue.auth.users import list_users
from retinue.runtime.spending import persons
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/settings/ceilings")


@pages.get()
async def list_ceilings(visit: Visit) -> Response:
    everyone = await visit.read(persons.get_ceiling, None)
    page = await visit.read(persons.list_ceilings, visit.window)
    users = [(user.id, user.name) for user in await visit.read(list_users)]
    return visit.render("settings/ceilings.html", everyone=everyone, page=page, users=users)


@pages.get("/edit")
async def ceiling_dialog(visit: Visit) -> Response:
    ceiling = await visit.read(persons.get_ceiling, visit.text("person") or None)
    return visit.dialog("settings/dialogs/ceiling.html", ceiling=ceiling)


@pages.post()
async def set_ceiling(visit: Visit) -> Response:
    amounts = {
        "monthly_cost": visit.text("monthly_cost").strip() or None,
        "monthly_tokens": visit.number("monthly_tokens") if visit.text("monthly_tokens").strip() else None,
    }
    await visit.write(persons.set_ceiling, visit.text("person") or None, visit.expected_revision, amounts)
    return visit.redirect("settings", "ceilings")


@pages.post("/remove")
async def remove_ceiling(visit: Visit) -> Response:
    await visit.write(persons.remove_ceiling, visit.text("person"), visit.expected_revision)
    return visit.redirect("settings", "ceilings")
