"""The page on which each user keeps secrets of their own."""

from starlette.responses import Response

from retinue.agents.bindings import wanted_user_secrets
from retinue.catalog.secrets import users
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/settings/your-secrets")


@pages.get()
async def show(visit: Visit) -> Response:
    secrets = {secret.name: secret for secret in await visit.read(users.list_user_secrets)}
    return visit.render("settings/user_secrets.html", secrets=secrets, wanted=await visit.read(wanted_user_secrets))


@pages.get("/new")
async def create_dialog(visit: Visit) -> Response:
    return visit.dialog("settings/dialogs/user_secret.html", secret=None)


@pages.post()
async def create(visit: Visit) -> Response:
    await visit.write(users.create_user_secret, visit.text("name").strip(), visit.text("value"))
    return visit.redirect("settings", "your-secrets")


@pages.get("/{name}/rotate")
async def rotate_dialog(visit: Visit) -> Response:
    secret = await visit.read(users.get_user_secret, visit.path["name"])
    return visit.dialog("settings/dialogs/user_secret.html", secret=secret)


@pages.post("/{name}/rotate")
async def rotate(visit: Visit) -> Response:
    await visit.write(users.rotate_user_secret, visit.path["name"], visit.expected_revision, visit.text("value"))
    return visit.redirect("settings", "your-secrets")


@pages.get("/{name}/delete")
async def delete_dialog(visit: Visit) -> Response:
    secret = await visit.read(users.get_user_secret, visit.path["name"])
    agents = (await visit.read(wanted_user_secrets)).get(secret.name, [])
    return visit.dialog("settings/dialogs/delete_user_secret.html", secret=secret, agents=agents)


@pages.post("/{name}/delete")
async def delete(visit: Visit) -> Response:
    await visit.write(users.delete_user_secret, visit.path["name"], visit.expected_revision)
    return visit.redirect("settings", "your-secrets")
