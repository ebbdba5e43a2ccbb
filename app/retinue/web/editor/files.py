"""The buttons of the instruction files. Each edits the draft."""

from collections.abc import Callable

from starlette.datastructures import UploadFile
from starlette.responses import Response

from retinue.agents.drafts.draft_edits import change_draft
from retinue.agents.managed import editable_agent
from retinue.conversations.uploads import read_upload
from retinue.converting.formats import BINARY_ENDINGS, ending_of
from retinue.core.data.canonical import Document
from retinue.core.data.validation import validate
from retinue.core.problems import Code, refusal
from retinue.spec.patch import Leaves
from retinue.spec.workspace import MAX_FILE_BYTES, InstructionFile, as_asset
from retinue.web.editor.configure import show_editor
from retinue.web.editor.typed_edits import seen_by
from retinue.web.framework.visit import Pages, Visit

pages = Pages("/agents/{id}/files")

_LIST = ("instruction_files",)


async def _change(visit: Visit, edit: Callable[[list[Document], Document], Leaves], **context: str) -> Response:
    """Apply a button's edit to the draft, and show the editor.

    `edit` gets the listed files and the workspace, as the draft has them.
    """

    def change(document: Document) -> Leaves:
        return edit(document.get("instruction_files", []), document.get("workspace", {}))

    await visit.write(change_draft, visit.path["id"], seen_by(visit), change)
    return await show_editor(visit, **context)


@pages.post("/add")
async def add_file(visit: Visit) -> Response:
    path = validate(InstructionFile, {"path": visit.text("path").strip()}).path

    def edit(listed: list[Document], workspace: Document) -> Leaves:
        edits: Leaves = {}
        if all(entry["path"] != path for entry in listed):
            edits[_LIST] = [*listed, {"path": path}]
        if not workspace.get("root") and path not in workspace.get("files", {}):
            edits["workspace", "files", path] = ""
        if not edits:
            raise refusal(Code.CONFLICT, f'"{path}" is there already.', "path")
        return edits

    return await _change(visit, edit, opened=path)


@pages.post("/upload")
async def upload_file(visit: Visit) -> Response:
    """Add a picture or a document. One with the name of a managed file takes its place in the draft."""
    await visit.write(editable_agent, visit.path["id"])
    sent = visit.form.get("file")
    if not isinstance(sent, UploadFile):
        raise refusal(Code.INVALID, "Choose a file.", "file")
    content = await sent.read()
    if len(content) > MAX_FILE_BYTES:
        raise refusal(Code.LIMIT_EXCEEDED, "The limit for an instruction file is 1 MiB.", "file")
    file = (await read_upload(sent.filename or "", content, "file")).part
    path = validate(InstructionFile, {"path": file.name}).path

    if ending_of(path) not in BINARY_ENDINGS:
        raise refusal(Code.INVALID, "Upload a picture, a PDF or an Office file. For text, use Add file.", "file")

    def edit(listed: list[Document], _: Document) -> Leaves:
        edits: Leaves = {("workspace", "files", path): as_asset(content, file.media_type)}
        if all(entry["path"] != path for entry in listed):
            edits[_LIST] = [*listed, {"path": path}]
        return edits

    return await _change(visit, edit)


@pages.post("/remove")
async def remove_file(visit: Visit) -> Response:
    path = visit.text("path")
    return await _change(
        visit, lambda listed, _: {_LIST: [e for e in listed if e["path"] != path], ("workspace", "files", path): None}
    )


@pages.post("/use")
async def use_file(visit: Visit) -> Response:
    path = visit.text("path")
    use = visit.text("use")
    entry = {"path": path, "required": False} if use == "optional" else {"path": path}

    def edit(listed: list[Document], _: Document) -> Leaves:
        entries = {e["path"]: e for e in listed} | {path: entry}
        return {_LIST: [e for name, e in entries.items() if name != path or use != "unused"]}

    return await _change(visit, edit)


@pages.post("/raise")
async def raise_file(visit: Visit) -> Response:
    def edit(listed: list[Document], _: Document) -> Leaves:
        index = next((i for i, entry in enumerate(listed) if entry["path"] == visit.text("path")), 0)
        return {_LIST: [*listed[: index - 1], listed[index], listed[index - 1], *listed[index + 1 :]]} if index else {}

    return await _change(visit, edit)
