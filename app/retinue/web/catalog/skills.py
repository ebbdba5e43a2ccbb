"""The Skills pages: the list, a skill with its files and versions, and the forms that change it."""

from collections.abc import Iterator
from posixpath import basename
from urllib.parse import quote

from starlette.datastructures import UploadFile
from starlette.responses import Response

from retinue.catalog.current import read_catalog
from retinue.catalog.drafts import store as drafts
from retinue.catalog.drafts.subjects import Subject, SubjectKind
from retinue.catalog.skills import browsing, store
from retinue.catalog.skills.archive import unzip, upload_skill
from retinue.catalog.skills.rules import MAX_BODY_BYTES, plain_path
from retinue.catalog.skills.tables import Skill
from retinue.core.actor import Permission
from retinue.core.problems import Code, refusal
from retinue.web.framework.visit import Pages, Visit

pages = Pages()


async def _skill(visit: Visit) -> Skill:
    return await visit.read(browsing.get_skill, visit.path["id"])


def _version(visit: Visit, skill: Skill) -> int:
    return visit.number("version", skill.version)


async def _unsaved(visit: Visit) -> list[drafts.ListedDraft]:
    listed = await visit.read(drafts.list_drafts)
    return [draft for draft in listed if draft.subject.kind is not SubjectKind.PROGRAM_FILE]


def _categories(visit: Visit) -> list[str]:
    return [name.strip() for name in visit.text("categories").split(",") if name.strip()]


def _uploaded(visit: Visit) -> Iterator[tuple[str, bytes]]:
    folder, archives = (
        [file for file in visit.form.getlist(name) if isinstance(file, UploadFile) and file.filename]
        for name in ("folder", "archive")
    )
    if bool(folder) == bool(archives):
        raise refusal(Code.INVALID, "Choose either a folder or a file.")
    for file in folder + archives:
        name = str(file.filename)
        if folder or name.lower().endswith(".md"):
            yield name, file.file.read()
        else:
            yield from unzip(file.file.read())


# These are not under /skills/, where any word may be a skill's name.
@pages.get("/new-skill")
async def new_page(visit: Visit) -> Response:
    return visit.render("skills/edit.html", draft=await visit.read(drafts.get_draft, Subject(SubjectKind.SKILL)))


@pages.get("/upload-skill")
async def upload_dialog(visit: Visit) -> Response:
    visit.actor.require(Permission.EDIT)
    skill = await visit.read(browsing.get_skill, visit.text("id")) if visit.text("id") else None
    return visit.dialog("skills/dialogs/upload.html", skill=skill)


@pages.post("/upload-skill")
async def upload(visit: Visit) -> Response:
    expected = visit.expected_revision if visit.text("expected_revision") else None
    skill = await upload_skill(
        visit.database, visit.actor, _uploaded(visit), visit.text("id").strip(), expected, _categories(visit) or None
    )
    return visit.redirect("skills", skill.name)


@pages.get("/skills")
async def overview(visit: Visit) -> Response:
    page = await visit.read(browsing.list_skills, visit.window, visit.text("search"), visit.text("category"))
    catalog = await visit.read(read_catalog)
    return visit.render(
        "skills/page.html",
        page=page,
        entries=catalog.skills,
        categories=catalog.categories,
        deleted=catalog.deleted_skills,
        unsaved=await _unsaved(visit),
    )


@pages.get("/skills/{id}")
async def skill_page(visit: Visit) -> Response:
    skill = await _skill(visit)
    version = _version(visit, skill)
    return visit.render(
        "skills/skill.html",
        skill=skill,
        entry=(await visit.read(read_catalog)).skills.get(skill.name),
        content=await visit.read(browsing.get_version, skill.name, version),
        files=await visit.read(browsing.list_files, skill.name, version),
        versions=await visit.read(browsing.list_versions, skill.name, visit.window),
        may_change=await visit.read(store.may_change, skill.name),
        unsaved=[draft for draft in await _unsaved(visit) if draft.subject.name == skill.name],
    )


@pages.get("/skills/{id}/edit")
async def edit_page(visit: Visit) -> Response:
    draft = await visit.read(drafts.get_draft, Subject(SubjectKind.SKILL, visit.path["id"]))
    if draft.is_deleted and not draft.changes:
        raise refusal(Code.NOT_FOUND, f'There is no skill "{draft.subject.name}".', "id")
    return visit.render("skills/edit.html", draft=draft)


@pages.get("/skills/{id}/file")
async def file_page(visit: Visit) -> Response:
    """Show a skill's file, or without a path the form for a new one.

    A draft is shown even if its file or its skill is gone.
    """
    path = visit.text("path")
    subject = Subject(SubjectKind.SKILL_FILE, visit.path["id"], path and plain_path(path))
    draft = await visit.read(drafts.get_draft, subject) if visit.actor.may(Permission.EDIT) else None
    skill = await visit.read(browsing.find_skill, subject.name)
    if draft and draft.changes and not visit.text("version"):
        file = None if draft.is_deleted or not path else await visit.read(browsing.get_file, subject.name, path)
        version = skill and skill.version
        return visit.render("skills/file.html", skill=skill, version=version, path=path, file=file, draft=draft)
    skill = await _skill(visit)
    version = _version(visit, skill)
    file = await visit.read(browsing.get_file, skill.name, path, version) if path else None
    editable = version == skill.version and await visit.read(store.may_change, skill.name)
    if not (file or editable):
        raise refusal(Code.FORBIDDEN, "You may not add a file here.")
    text = file.text if file and len(file.content) <= MAX_BODY_BYTES else None
    if not editable or (file and text is None):
        draft = None
    return visit.render("skills/file.html", skill=skill, version=version, path=path, file=file, text=text, draft=draft)


@pages.get("/skills/{id}/download")
async def download_file(visit: Visit) -> Response:
    skill = await _skill(visit)
    file = await visit.read(browsing.get_file, skill.name, visit.text("path"), _version(visit, skill))
    disposition = f"attachment; filename*=UTF-8''{quote(basename(file.path), safe='')}"
    return Response(file.content, media_type="application/octet-stream", headers={"Content-Disposition": disposition})


@pages.post("/skills/{id}/remove-file")
async def remove_file(visit: Visit) -> Response:
    await visit.write(store.update_skill, visit.path["id"], visit.expected_revision, {}, {visit.text("path"): None})
    return visit.redirect("skills", visit.path["id"])


@pages.post("/skills/{id}/restore")
async def restore(visit: Visit) -> Response:
    await visit.write(store.restore_version, visit.path["id"], visit.expected_revision, visit.number("version"))
    return visit.redirect("skills", visit.path["id"])


@pages.get("/skills/{id}/delete")
async def delete_dialog(visit: Visit) -> Response:
    return visit.dialog("skills/dialogs/delete.html", skill=await _skill(visit))


@pages.post("/skills/{id}/delete")
async def delete(visit: Visit) -> Response:
    await visit.write(store.delete_skill, visit.path["id"], visit.expected_revision)
    return visit.redirect("skills")
