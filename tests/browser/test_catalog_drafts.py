"""The drafts of skills and Program files, in their pages."""

import pytest
from playwright.sync_api import expect

from tests.support.installation import eventually, unique
from tests.support.pages import button, check, dialog, expect_status, field, held_request

pytestmark = pytest.mark.own_catalog

KEPT = "Unsaved changes, kept in your draft"


@pytest.fixture
def skill(api):
    name = unique("knots")
    api.ok("createSkill", id=name, description="Picks a knot.", body="Bowline\nHitch\nBend\n")
    return name


def body_of(api, name):
    return api.query(f'{{ skill(id: "{name}") {{ content {{ body }} }} }}')["content"]["body"]


def test_typing_that_begins_before_the_scripts_have_come_reaches_the_draft(page, api, skill):
    waiting = []
    page.route("**/typing.js", lambda route: waiting.append(route))
    page.goto(f"/skills/{skill}/edit", wait_until="commit")
    field(page, "Body").fill("Typed early")
    eventually(lambda: page.evaluate("1") and waiting)[0].continue_()
    expect_status(page, KEPT)
    page.unroute("**/typing.js")
    button(page, "Save").click()
    eventually(lambda: body_of(api, skill) == "Typed early")


def test_a_skills_draft_is_there_in_another_browser_and_merges_with_a_colleagues_save(open_page, server, skill, size):
    page = open_page(server, size)
    page.goto(f"/skills/{skill}/edit")
    expect_status(page, "No changes")
    field(page, "Body").fill("Running bowline\nHitch\nBend\n")
    expect_status(page, KEPT)
    assert "Running" not in page.evaluate("() => JSON.stringify([{...localStorage}, {...sessionStorage}])")
    server.api.ok("updateSkill", id=skill, expectedRevision=1, body="Bowline\nHitch\nSheet bend\n")

    page = open_page(server, size)
    page.goto("/skills")
    check(page, "skill-drafts")
    page.get_by_role("link", name=f"Your draft of {skill}").click()
    expect(page.get_by_text("Someone has saved this since")).to_be_visible()
    check(page, "skill-draft")
    field(page, "Body").fill("Running bowline!\nHitch\nBend\n")
    page.keyboard.press("Control+s")
    page.wait_for_url(f"**/skills/{skill}")
    assert body_of(server.api, skill) == "Running bowline!\nHitch\nSheet bend\n"
    expect(page.get_by_text("You have unsaved changes")).to_have_count(0)


def test_text_typed_offline_keeps_its_base_through_a_colleagues_save_and_a_reload(page, api, skill):
    page.goto(f"/skills/{skill}/edit")
    page.context.set_offline(True)
    field(page, "Body").fill("Running bowline\nHitch\nBend\n")
    expect_status(page, "kept only in this browser")
    api.ok("updateSkill", id=skill, expectedRevision=1, body="Bowline\nHitch\nSheet bend\n")
    page.goto("about:blank")
    page.context.set_offline(False)
    page.goto(f"/skills/{skill}/edit")
    expect_status(page, KEPT)
    button(page, "Save").click()
    page.wait_for_url(f"**/skills/{skill}")
    assert body_of(api, skill) == "Running bowline\nHitch\nSheet bend\n"


def test_two_tabs_share_a_draft_and_neither_overwrites_the_other_unseen(page, api, skill):
    other = page.context.new_page()
    for tab in (page, other):
        tab.goto(f"/skills/{skill}/edit")
    field(page, "Description").fill("Picks a mooring knot.")
    expect_status(page, KEPT)
    field(other, "Body").fill("Anchor\nBowline\nHitch\nBend\n")
    expect(field(other, "Description")).to_have_value("Picks a mooring knot.")
    expect_status(other, KEPT)

    field(page, "Body").fill("Bowline\nHitch\nBend\nSplice")
    expect(field(page, "Body")).to_have_value("Anchor\nBowline\nHitch\nBend\nSplice")
    page.keyboard.type("s")
    expect_status(page, KEPT)
    field(other, "Body").fill("Anchor\nBowline\nClove hitch\nBend\n")
    expect(field(other, "Body")).to_have_value("Anchor\nBowline\nClove hitch\nBend\nSplices")

    field(page, "Body").fill("Anchors\nBowline\nHalf hitch\nBend\nSplices")
    expect(page.locator(".overlap pre")).to_have_text(["Clove hitch", "Half hitch"])
    page.reload()
    expect(page.locator(".overlap pre")).to_have_text(["Clove hitch", "Half hitch"])
    button(page, "Save").click()
    expect(page.locator("[data-problem]")).to_contain_text("Choose which text to keep")
    check(page, "skill-two-tabs")
    button(page, "Keep mine").click()
    expect_status(page, KEPT)
    expect(page.locator(".set-aside ins")).to_have_text("Clove hitch")
    check(page, "skill-set-aside")
    button(page, "Put back Body").click()
    expect(page.locator(".set-aside ins")).to_have_text("Half hitch")

    button(other, "Save").click()
    button(other, "Load it again").click()
    expect(field(other, "Body")).to_have_value("Anchors\nBowline\nClove hitch\nBend\nSplices")
    button(other, "Save").click()
    other.wait_for_url(f"**/skills/{skill}")
    assert body_of(api, skill) == "Anchors\nBowline\nClove hitch\nBend\nSplices"


def test_keys_typed_while_another_tabs_lines_are_on_their_way_undo_none_of_them(page, api, skill):
    other = page.context.new_page()
    for tab in (page, other):
        tab.goto(f"/skills/{skill}/edit")
    field(other, "Body").fill("Anchor\nBowline\nHitch\nBend\n")
    expect_status(other, KEPT)
    with held_request(page, "**/catalog-drafts/edit?*") as wait:
        field(page, "Body").fill("Bowline\nHitch\nBend\nSpl")
        wait()
        page.keyboard.type("ice")
    expect(field(page, "Body")).to_have_value("Anchor\nBowline\nHitch\nBend\nSplice")
    button(page, "Save").click()
    page.wait_for_url(f"**/skills/{skill}")
    assert body_of(api, skill) == "Anchor\nBowline\nHitch\nBend\nSplice"


def test_a_colleagues_lines_in_a_program_file_can_be_put_back(page, api):
    name = f"{unique('sums')}.py"
    saved = api.ok("saveProgramFile", "file { hash }", name=name, source="# Sums\n")["file"]
    page.goto(f"/program-files/{name}")
    field(page, "Python").fill("# Mine\n")
    api.ok("saveProgramFile", name=name, source="# Theirs\n", expectedHash=saved["hash"])
    button(page, "Save").click()
    dialog(page).get_by_label("Yours").check()
    button(dialog(page), "Save").click()
    expect(page.get_by_role("heading", name="Saved text that you replaced")).to_be_visible()
    button(page, "Put back Python").click()
    expect(field(page, "Python")).to_have_value("# Theirs\n")
    expect(page.get_by_role("heading", name="Your text that was not kept")).to_be_visible()


def test_a_program_files_draft_is_discarded_and_outlasts_the_file(page, api):
    name = f"{unique('sums')}.py"
    saved = api.ok("saveProgramFile", "file { hash }", name=name, source="# Sums\n")["file"]
    page.goto(f"/program-files/{name}")
    field(page, "Python").fill("# Wrong\n")
    button(page, "Discard…").click()
    expect(dialog(page).locator("ins")).to_have_text("# Wrong")
    check(page, "program-discard")
    button(page, "Discard changes").click()
    expect(field(page, "Python")).to_have_value("# Sums\n")
    expect_status(page, "No changes")

    api.ok("deleteProgramFile", name=name, expectedHash=saved["hash"])
    field(page, "Python").fill("# Sums, and more\n")
    expect_status(page, KEPT)
    page.goto("/programs")
    page.get_by_role("link", name=f"Your draft of {name}").click()
    expect(page.get_by_text("This was deleted after your draft began")).to_be_visible()
    button(page, "Save").click()
    expect(dialog(page)).to_contain_text("Saving makes it again")
    button(dialog(page), "Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved.")
    expect(field(page, "Python")).to_have_value("# Sums, and more\n")


def test_a_files_draft_can_be_read_after_its_skill_is_deleted(page, api, skill):
    page.goto(f"/skills/{skill}/file")
    field(page, "Text").fill("Tides")
    expect_status(page, KEPT)
    api.ok("deleteSkill", id=skill, expectedRevision=1)
    page.reload()
    expect(field(page, "Text")).to_have_value("Tides")
