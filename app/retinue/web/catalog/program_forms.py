"""An admin's forms for files of functions, and for applications."""

import shlex

from starlette.responses import Response

from retinue.catalog.drafts import store as drafts
from retinue.catalog.drafts.subjects import Subject, SubjectKind
from retinue.catalog.programs import application_store, browsing, files
from retinue.catalog.programs.registry import SavedApplication
from retinue.core.actor import Permission
from retinue.core.data.canonical import Document
from retinue.core.problems import Code, refusal
from retinue.web.catalog.programs import json_field
from retinue.web.framework.visit import Pages, Visit

pages = Pages()


@pages.get("/program-files/new")
async def new_file(visit: Visit) -> Response:
    draft = await visit.read(drafts.get_draft, Subject(SubjectKind.PROGRAM_FILE))
    return visit.render("programs/file.html", file=None, draft=draft)


@pages.get("/program-files/{name}")
async def file_page(visit: Visit) -> Response:
    """Show a Program file's form. A draft is shown even if its file is gone."""
    draft = await visit.read(drafts.get_draft, Subject(SubjectKind.PROGRAM_FILE, visit.path["name"]))
    file = None if draft.is_deleted and draft.changes else await visit.read(files.get_file, visit.path["name"])
    return visit.render("programs/file.html", file=file, draft=draft)


@pages.get("/program-files/{name}/delete")
async def delete_file_dialog(visit: Visit) -> Response:
    visit.actor.require(Permission.ADMINISTER)
    return visit.dialog("programs/dialogs/delete_file.html", file=await visit.read(files.get_file, visit.path["name"]))


@pages.post("/program-files/{name}/delete")
async def delete_file(visit: Visit) -> Response:
    await files.delete_file(visit.database, visit.actor, visit.path["name"], visit.text("expected_hash"))
    return visit.redirect("programs")


@pages.get("/program-applications")
async def new_application(visit: Visit) -> Response:
    visit.actor.require(Permission.ADMINISTER)
    return visit.render("programs/application.html", saved=None, is_http=visit.text("kind") == "http", command="")


@pages.post("/program-applications")
async def create_application(visit: Visit) -> Response:
    name = visit.text("name").strip()
    await visit.write(application_store.create_application, _fields(visit) | {"name": name}, _headers(visit))
    return visit.redirect("programs", name)


@pages.get("/program-applications/{name}")
async def application_page(visit: Visit) -> Response:
    saved = await _saved(visit)
    command = shlex.join(saved.application.command or ())
    return visit.render("programs/application.html", saved=saved, is_http=not command, command=command)


@pages.post("/program-applications/{name}")
async def update_application(visit: Visit) -> Response:
    name = visit.path["name"]
    revision = visit.expected_revision
    await visit.write(application_store.update_application, name, revision, _fields(visit), _headers(visit))
    return visit.redirect("programs", name)


@pages.get("/program-applications/{name}/delete")
async def delete_application_dialog(visit: Visit) -> Response:
    return visit.dialog("programs/dialogs/delete_application.html", saved=await _saved(visit))


@pages.post("/program-applications/{name}/delete")
async def delete_application(visit: Visit) -> Response:
    await visit.write(application_store.delete_application, visit.path["name"], visit.expected_revision)
    return visit.redirect("programs")


async def _saved(visit: Visit) -> SavedApplication:
    visit.actor.require(Permission.ADMINISTER)
    if saved := (await visit.read(browsing.get_program, visit.path["name"])).saved:
        return saved
    raise refusal(Code.NOT_FOUND, "This Program is not an application.")


def _fields(visit: Visit) -> Document:
    fields = {name: visit.text(name).strip() for name in ("description", "risk", "timeout")}
    common = fields | {"parameters": json_field(visit, "parameters")}
    if "url" in visit.form:
        common["always_secret"] = visit.text("always_secret").replace(",", " ").split()
        return common | {"method": visit.text("method"), "url": visit.text("url").strip()}
    try:
        return common | {"command": shlex.split(visit.text("command").replace("\r\n", "\n"))}
    except ValueError as error:
        raise refusal(Code.INVALID, f"{error}.", "command") from None


def _headers(visit: Visit) -> dict[str, str | None]:
    lines = (line.partition(":") for line in visit.text("headers").splitlines() if line.strip())
    return {name.strip(): value.strip() or None for name, _, value in lines}
