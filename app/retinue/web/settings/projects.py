"""The Settings pages of projects and environment profiles."""

from starlette.responses import Response

from retinue.catalog import environments, projects
from retinue.catalog.current import read_catalog
from retinue.core.data.canonical import Document
from retinue.core.problems import Code, refusal
from retinue.resolver.impact import impact_of_environment_edit, impact_of_project_edit
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/settings")


def _lines(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.splitlines()))))


def _project_fields(visit: Visit) -> Document:
    allowed, denied = (_lines(visit.text(name).replace(",", "\n")) for name in ("allowed_tools", "denied_tools"))
    return {
        "description": visit.text("description"),
        "folder": visit.text("folder").strip(),
        "allowed_tools": allowed if allowed or visit.text("limited") else None,
        "denied_tools": denied,
        "open_to_editors": bool(visit.text("open_to_editors")),
    }


def _environment_fields(visit: Visit) -> Document:
    return {
        "description": visit.text("description"),
        "kind": visit.text("kind"),
        "network": bool(visit.text("network")),
        "read_only_folders": _lines(visit.text("read_only_folders")),
    }


def _dialog(visit: Visit, noun: str) -> str:
    if visit.path["action"] not in ("edit", "delete"):
        raise refusal(Code.NOT_FOUND, "There is no such dialog.")
    return f"settings/dialogs/{visit.path['action']}_{noun}.html"


@pages.get("/projects")
async def list_projects(visit: Visit) -> Response:
    return visit.render("settings/projects.html", projects=(await visit.read(read_catalog)).projects.values())


@pages.get("/new-project")
async def new_project_dialog(visit: Visit) -> Response:
    return visit.dialog("settings/dialogs/edit_project.html", project=None)


@pages.post("/projects")
async def create_project(visit: Visit) -> Response:
    project = await visit.write(projects.create_project, visit.text("id").strip(), _project_fields(visit))
    return visit.redirect("settings", "projects", project.id)


@pages.get("/projects/{id}")
async def show_project(visit: Visit) -> Response:
    return visit.render("settings/project.html", project=await visit.read(projects.get_project, visit.path["id"]))


@pages.get("/projects/{id}/{action}")
async def project_dialog(visit: Visit) -> Response:
    return visit.dialog(_dialog(visit, "project"), project=await visit.read(projects.get_project, visit.path["id"]))


@pages.post("/projects/{id}/impact")
async def project_impact(visit: Visit) -> Response:
    impact = await impact_of_project_edit(visit.database, visit.actor, visit.path["id"], _project_fields(visit))
    return visit.render("catalog/impact.html", impact=impact, what="tools or a folder")


@pages.post("/projects/{id}")
async def update_project(visit: Visit) -> Response:
    await visit.write(projects.update_project, visit.path["id"], visit.expected_revision, _project_fields(visit))
    return visit.redirect("settings", "projects", visit.path["id"])


@pages.post("/projects/{id}/delete")
async def delete_project(visit: Visit) -> Response:
    await visit.write(projects.delete_project, visit.path["id"], visit.expected_revision)
    return visit.redirect("settings", "projects")


@pages.get("/environments")
async def list_environments(visit: Visit) -> Response:
    return visit.render("settings/environments.html", profiles=(await visit.read(read_catalog)).environments.values())


@pages.get("/new-environment")
async def new_environment_dialog(visit: Visit) -> Response:
    return visit.dialog("settings/dialogs/edit_environment.html", profile=None)


@pages.post("/environments")
async def create_environment(visit: Visit) -> Response:
    profile = await visit.write(environments.create_environment, visit.text("id").strip(), _environment_fields(visit))
    return visit.redirect("settings", "environments", profile.id)


@pages.get("/environments/{id}")
async def show_environment(visit: Visit) -> Response:
    profile = await visit.read(environments.get_environment, visit.path["id"])
    return visit.render("settings/environment.html", profile=profile)


@pages.get("/environments/{id}/{action}")
async def environment_dialog(visit: Visit) -> Response:
    profile = await visit.read(environments.get_environment, visit.path["id"])
    return visit.dialog(_dialog(visit, "environment"), profile=profile)


@pages.post("/environments/{id}/impact")
async def environment_impact(visit: Visit) -> Response:
    impact = await impact_of_environment_edit(visit.database, visit.actor, visit.path["id"], _environment_fields(visit))
    return visit.render("catalog/impact.html", impact=impact, what="access")


@pages.post("/environments/{id}")
async def update_environment(visit: Visit) -> Response:
    fields = _environment_fields(visit)
    await visit.write(environments.update_environment, visit.path["id"], visit.expected_revision, fields)
    return visit.redirect("settings", "environments", visit.path["id"])


@pages.post("/environments/{id}/delete")
async def delete_environment(visit: Visit) -> Response:
    await visit.write(environments.delete_environment, visit.path["id"], visit.expected_revision)
    return visit.redirect("settings", "environments")
