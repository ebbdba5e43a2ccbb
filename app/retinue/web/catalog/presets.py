"""The Presets pages."""

from starlette.responses import Response

from retinue.catalog import presets
from retinue.catalog.current import read_catalog
from retinue.catalog.presets import ToolSelector
from retinue.core.data.canonical import Document
from retinue.web.framework.rendering import TEMPLATES
from retinue.web.framework.visit import Pages, Visit

pages = Pages()


def selector_lines(selectors: list[ToolSelector]) -> str:
    """Write selectors one to a line, such as `read_*` or `server:github risk:read`."""
    return "\n".join(" ".join(f"{key}:{value}".removeprefix("name:") for key, value in s if value) for s in selectors)


TEMPLATES.filters["selector_lines"] = selector_lines


def _fields(visit: Visit) -> Document:
    def selector(line: str) -> Document:
        return {key.lower() or "name": value for key, _, value in (word.rpartition(":") for word in line.split())}

    def selectors(name: str) -> list[Document]:
        return [selector(line) for line in visit.text(name).replace(",", "\n").splitlines() if line.strip()]

    return {"description": visit.text("description"), "include": selectors("include"), "exclude": selectors("exclude")}


@pages.get("/presets")
async def list_presets(visit: Visit) -> Response:
    return visit.render("presets/page.html", presets=(await visit.read(read_catalog)).presets.values())


@pages.get("/new-preset")
async def create_dialog(visit: Visit) -> Response:
    return visit.dialog("presets/edit.html", preset=None)


@pages.post("/presets")
async def create(visit: Visit) -> Response:
    return visit.redirect(
        "presets", (await visit.write(presets.create_preset, visit.text("id").strip(), _fields(visit))).id
    )


@pages.get("/presets/{id}")
async def show(visit: Visit) -> Response:
    preset = await visit.read(presets.get_preset, visit.path["id"])
    catalog = await visit.read(read_catalog)
    return visit.render(
        "presets/preset.html", preset=preset, tools=[t.name for t in catalog.tools.values() if preset.holds(t)]
    )


@pages.get("/presets/{id}/edit")
async def edit_dialog(visit: Visit) -> Response:
    return visit.dialog("presets/edit.html", preset=await visit.read(presets.get_preset, visit.path["id"]))


@pages.post("/presets/{id}")
async def update(visit: Visit) -> Response:
    await visit.write(presets.update_preset, visit.path["id"], visit.expected_revision, _fields(visit))
    return visit.redirect("presets", visit.path["id"])


@pages.get("/presets/{id}/delete")
async def delete_dialog(visit: Visit) -> Response:
    return visit.dialog("presets/delete.html", preset=await visit.read(presets.get_preset, visit.path["id"]))


@pages.post("/presets/{id}/delete")
async def delete(visit: Visit) -> Response:
    await visit.write(presets.delete_preset, visit.path["id"], visit.expected_revision)
    return visit.redirect("presets")
