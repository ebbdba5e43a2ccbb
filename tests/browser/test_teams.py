from playwright.sync_api import expect

from tests.support.installation import unique
from tests.support.pages import button, check, dialog, field, press
from tests.support.sharing import people


def test_an_admin_makes_a_group_and_an_editor_shares_an_agent_with_it(open_page, shared, server, agent, size):
    owner, member, outsider = people(shared, "editor", "editor", "editor")
    team, page = unique("Billing <b>"), open_page(server, size)
    page.goto("/settings/groups")
    field(page, "Name").fill(team)
    button(page, "Add group").click()
    button(page, f"Edit {team}").click()
    field(dialog(page), member.name).check()
    check(page, "group")
    button(dialog(page), "Save").click()
    expect(page.get_by_role("row", name=team)).to_contain_text(member.name)
    check(page, "groups")

    page = open_page(server, size, owner.id)
    page.goto(f"/agents/{agent['id']}")
    page.get_by_label("More actions").click()
    button(page, "Share…").click()
    dialog(page).get_by_label("Restricted to admins").check()
    for name, label in ((outsider.name, outsider.name), (team, f"{team} (group)")):
        field(page, "Add a user or a group").fill(name)
        page.keyboard.press("Enter")
        expect(page.locator("#grantees button")).to_have_count(1)
        press(page, button(page, f"Add {label}"))
        expect(field(page, f"Share of {name}")).to_have_value("read")
    check(page, "share")
    button(page, f"Remove {outsider.name}").click()
    expect(field(page, f"Share of {outsider.name}")).to_have_count(0)
    field(page, f"Share of {owner.name}").select_option("read")
    button(dialog(page), "Save").click()
    expect(dialog(page)).to_contain_text("This would shut you out")
    field(page, f"Share of {owner.name}").select_option("write")
    button(dialog(page), "Save").click()
    expect(page.locator("#restricted")).to_have_text("Restricted")
    assert outsider.agent(agent["id"]) is None

    page = open_page(server, size, member.id)
    page.goto(f"/agents/{agent['id']}")
    expect(field(page, "Name")).not_to_be_editable()
    expect(button(page, "Chat")).to_have_count(0)
    expect(button(page, "New agent")).to_be_visible()
    button(page, "Restricted, read only").click()
    expect(dialog(page)).to_contain_text(team)
    check(page, "share-read-only")
