"""The dialogs that say what an upload would replace, and what an export leaves out."""

from playwright.sync_api import expect

from tests.support.memory import add_space, entries, texts, upload
from tests.support.pages import button, check, dialog, field
from tests.support.publishing import at


def test_an_upload_asks_before_it_replaces_and_again_if_the_document_has_changed(open_page, size, server, api):
    page = open_page(server, size)
    team = add_space(api)["id"]
    upload(api, team, "README.md", "Returns take a week.")
    page.goto(f"{api.url}/memory/{team}/documents")
    button(page, "Upload…").click()
    field(dialog(page), "Files").set_input_files({"name": "README.md", "mimeType": "text/markdown", "buffer": b"New"})
    button(dialog(page), "Upload").click()
    field(dialog(page), "Replace README.md").check()

    api.ok("updateMemoryEntry", **at(entries(api, team)[0]), text="Returns take ten days.")
    button(dialog(page), "Upload").click()
    expect(dialog(page)).to_contain_text("Returns take ten days.")
    expect(field(dialog(page), "Replace README.md")).not_to_be_checked()
    check(page, "upload-replacing")
    assert texts(api, team) == ["Returns take ten days."]

    field(dialog(page), "Replace README.md").check()
    button(dialog(page), "Upload").click()
    expect(dialog(page)).to_be_hidden()
    assert texts(api, team) == ["New"]


def test_the_export_dialog_lists_what_its_choices_leave_out(open_page, size, server, api):
    page = open_page(server, size)
    agent = api.create(
        environment={"env": {"API_PATH": "/v1/orders", "API_TOKEN": "plain"}},
        heartbeat={"enabled": True, "cron": "0 9 29 2 *"},
        workspace={"files": {"notes.md": "Notes"}},
    )
    page.goto(f"{api.url}/agents/{agent['id']}")
    page.get_by_label("More actions").click()
    button(page, "Export…").click()
    listed = dialog(page).get_by_role("listitem")
    expect(listed).to_contain_text(["API_TOKEN", "heartbeat.enabled"])
    field(dialog(page), "Add the text of its files").uncheck()
    expect(listed).to_contain_text(["API_TOKEN", "heartbeat.enabled", "notes.md"])
    check(page, "export")
    field(dialog(page), "Add the text of its files").check()
    expect(listed).to_have_count(2)
