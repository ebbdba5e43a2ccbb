"""What the forms of skills and Program files send: typing, Save, Discard and Put back."""

from starlette.responses import HTMLResponse, JSONResponse, Response

from retinue.catalog.drafts import store
from retinue.catalog.drafts.store import ChangedElsewhere, Edit, NeedsChoices
from retinue.catalog.drafts.subjects import Subject, SubjectKind
from retinue.core.problems import Code, refusal
from retinue.spec.merge import Side
from retinue.web.framework.merging import choices_for
from retinue.web.framework.rendering import TEMPLATES
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/catalog-drafts")


def _subject(visit: Visit) -> Subject:
    try:
        kind = SubjectKind(visit.text("kind"))
    except ValueError:
        raise refusal(Code.INVALID, f"Must be one of {', '.join(SubjectKind)}.", "kind") from None
    return Subject(kind, visit.text("name"), visit.text("path"))


def form_url(visit: Visit, subject: Subject) -> str:
    match subject.kind:
        case SubjectKind.SKILL:
            return visit.url("new-skill") if subject.is_new else visit.url("skills", subject.name, "edit")
        case SubjectKind.SKILL_FILE:
            return visit.url("skills", subject.name, "file", path=subject.path)
        case SubjectKind.PROGRAM_FILE:
            return visit.url("program-files", subject.name or "new")


TEMPLATES.globals.update(draft_form_url=form_url)


@pages.post("/edit")
async def edit(visit: Visit) -> Response:
    fields = [name.removeprefix("text:") for name in visit.form if name.startswith("text:")]
    edits = {field: Edit(visit.text(f"base:{field}"), visit.text(f"text:{field}")) for field in fields}
    choices = {field: _sides(visit, field) for field in fields}
    expected = visit.text("expected_hash")
    try:
        draft = await visit.write(store.edit_draft, _subject(visit), expected, edits, visit.text("seen_hash"), choices)
    except ChangedElsewhere as changed:
        overlaps = {
            field: [{"line": overlap.line, "other": overlap.saved, "mine": overlap.mine} for overlap in found]
            for field, found in changed.overlaps.items()
        }
        problems = [{"code": each.code, "message": each.message, "path": each.path} for each in changed.problems]
        return JSONResponse({"problems": problems, "question": {"hash": changed.hash, "overlaps": overlaps}}, 409)
    merged = {field: draft.texts[field] for field, sent in edits.items() if draft.texts[field] != sent.text}
    return JSONResponse({"hash": draft.hash, "changed": list(draft.changes), "merged": merged})


def _sides(visit: Visit, field: str) -> list[Side]:
    try:
        return [Side(side) for side in visit.form.getlist(f"keep:{field}")]
    except ValueError:
        raise refusal(Code.INVALID, "Choose which text to keep.", field) from None


@pages.get("/set-aside")
async def set_aside(visit: Visit) -> Response:
    draft = await visit.read(store.get_draft, _subject(visit))
    entries = await visit.read(store.list_set_aside, draft)
    return HTMLResponse(visit.html("catalog/set_aside.html", draft=draft, entries=entries))


@pages.post("/put-back")
async def put_back(visit: Visit) -> Response:
    draft = await visit.write(store.put_back, _subject(visit), visit.text("text"))
    return Response(headers={"HX-Redirect": form_url(visit, draft.subject)})


@pages.post("/save")
async def save(visit: Visit) -> Response:
    subject = _subject(visit)
    seen = visit.text("expected_saved_hash")
    draft = await visit.read(store.get_draft, subject)
    is_answer = (visit.text("expected_hash"), seen) == (draft.hash, draft.saved_hash)
    choices = {field: choices_for(visit, field, merge) for field, merge in draft.merges.items() if is_answer}
    try:
        saved = await store.save_draft(visit.database, visit.actor, subject, visit.text("expected_hash"), seen, choices)
    except NeedsChoices:
        return visit.dialog("catalog/draft_conflict.html", 409, draft=await visit.read(store.get_draft, subject))
    if saved.kind is SubjectKind.PROGRAM_FILE:
        return visit.redirect("program-files", saved.name, saved=1)
    return visit.redirect("skills", saved.name)


@pages.get("/discard")
async def discard_dialog(visit: Visit) -> Response:
    return visit.dialog("catalog/draft_discard.html", draft=await visit.read(store.get_draft, _subject(visit)))


@pages.post("/discard")
async def discard(visit: Visit) -> Response:
    subject = _subject(visit)
    draft = await visit.write(store.discard_draft, subject, visit.text("expected_hash"))
    if draft.saved.incarnation is None:
        return visit.redirect("programs" if subject.kind is SubjectKind.PROGRAM_FILE else "skills")
    return Response(headers={"HX-Redirect": form_url(visit, subject)})
