import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.installation import unique
from tests.support.pages import button, check, dialog, field
from tests.support.publishing import publish, publishable

pytestmark = pytest.mark.own_catalog

SAMPLE = Path(__file__).parents[1] / "catalog/skill_samples/c01-jam-making"


def link(page, name):
    return page.get_by_role("link", name=name, exact=True)


def stored(api, name, selection):
    return api.query(f"query($id: ID!) {{ skill(id: $id) {{ {selection} }} }}", id=name)


def test_a_folder_is_uploaded_edited_replaced_by_a_zip_and_deleted(open_page, server, size, tmp_path):
    folder, name = shutil.copytree(SAMPLE, tmp_path / "jam"), unique("jam")
    (folder / "references").mkdir()
    (folder / "references/ratios.md").write_bytes(b"Plum\r\nQuince\r\n")
    (folder / "jar.png").write_bytes(b"\x89PNG\0")
    page = open_page(server, size)
    page.goto("/skills")
    button(page, "Upload…").click()
    button(dialog(page), "Upload").click()
    expect(dialog(page)).to_contain_text("Choose either a folder or a file.")
    field(page, "Folder").set_input_files(folder)
    field(page, "Name").fill(name)
    field(page, "Categories").fill("kitchen, preserves")
    check(page, "skills-upload")
    button(dialog(page), "Upload").click()
    expect(page.get_by_text("That authorises nothing")).to_be_visible()
    check(page, "skill")

    link(page, "references/ratios.md").click()
    field(page, "Text").fill("Plum\nFig\nQuince\n")
    check(page, "skill-file")
    button(page, "Save").click()
    expect(link(page, "Version 2")).to_be_visible()
    text = stored(server.api, name, 'file(path: "references/ratios.md") { text }')["file"]["text"]
    assert text == "Plum\r\nFig\r\nQuince\r\n"
    link(page, "jar.png").click()
    with page.expect_download() as download:
        link(page, "Download").click()
    assert download.value.path().read_bytes() == b"\x89PNG\0"

    page.goto(f"/skills?search={name}")
    check(page, "skills")
    link(page, name).click()
    button(page, "Upload a version…").click()
    field(page, "Or a file").set_input_files(shutil.make_archive(tmp_path / "jam", "zip", SAMPLE))
    button(dialog(page), "Upload").click()
    expect(page.get_by_text("None besides SKILL.md.")).to_be_visible()
    button(page, "Restore version 2").click()
    button(page, "Remove jar.png").click()
    expect(link(page, "Version 5")).to_be_visible()

    button(page, "Delete…").click()
    expect(dialog(page)).to_contain_text("5 versions")
    check(page, "skill-delete")
    button(page, "Delete skill").click()
    page.wait_for_url("**/skills")
    assert stored(server.api, name, "id") is None


def test_a_skill_is_written_in_the_page_and_a_conflict_keeps_what_was_typed(open_page, server, size):
    page, name = open_page(server, size), unique("knots")
    page.goto("/skills")
    link(page, "New skill").click()
    field(page, "Name").fill("Knot guide")
    field(page, "Description").fill("Picks a knot for a mooring.")
    field(page, "Body").fill("\nUse a bowline.\n")
    button(page, "Create skill").click()
    expect(field(page, "Name")).to_have_attribute("aria-invalid", "true")
    check(page, "skill-new")
    field(page, "Name").fill(name)
    button(page, "Create skill").click()

    link(page, "Edit").click()
    expect(field(page, "Body")).to_have_value("\nUse a bowline.\n")
    server.api.ok("updateSkill", id=name, expectedRevision=1, body="Use a clove hitch.")
    field(page, "Body").fill("Use a cleat hitch.")
    button(page, "Save").click()
    expect(dialog(page).locator("pre")).to_contain_text(["Use a bowline.", "Use a clove hitch.", "Use a cleat hitch."])
    check(page, "skill-conflict")
    field(dialog(page), "Yours").check()
    button(dialog(page), "Save").click()

    link(page, "Add file").click()
    field(page, "Path").fill("notes/tides.md")
    button(page, "Save").click()
    expect(link(page, "notes/tides.md")).to_be_visible()
    assert stored(server.api, name, "version content { body }") == {
        "version": 4,
        "content": {"body": "Use a cleat hitch."},
    }


def test_a_deleted_skill_that_a_version_holds_is_turned_off_from_the_list(open_page, server, api, model, size):
    name = unique("knots")
    api.ok("createSkill", id=name, description="Knots")
    agent = publish(api, publishable(api, model, skills={"mode": "SELECTED", "allowed": [name]}))
    api.ok("deleteSkill", id=name, expectedRevision=1)
    page = open_page(server, size)
    page.goto("/skills")
    check(page, "skills-deleted")
    button(page, f"Turn off {name}").click()
    expect(dialog(page).locator(f'a[href="/agents/{agent["id"]}"]').first).to_be_visible()
    button(dialog(page), "Turn off").click()
    expect(button(page, f"Turn on {name}")).to_be_visible()
