"""Deleting an agent in the pages, and undoing it."""

from playwright.sync_api import expect

from tests.support.installation import unique
from tests.support.pages import button, check, dialog, field


def open_delete_dialog(page, server, agent):
    page.goto(f"{server.api.url}/agents/{agent['id']}")
    page.get_by_label("More actions").click()
    button(page, "Delete…").click()
    expect(dialog(page)).to_contain_text("For 30 days it can be restored")


def test_a_deleted_agent_is_restored_beside_its_namesake_or_deleted_for_good(open_page, size, server, api):
    page = open_page(server, size)
    agent = api.create(unique("Billing"), systemPrompt="The original")
    api.ok("createApiKey", agentId=agent["id"], name="Script")
    open_delete_dialog(page, server, agent)
    check(page, "delete-agent")
    button(dialog(page), "Delete agent").click()
    expect(page).not_to_have_url(f"{server.api.url}/agents/{agent['id']}")
    twin = api.create(agent["name"])

    open_delete_dialog(page, server, twin)
    dialog(page).get_by_role("link", name="Deleted agents").click()
    expect(page.get_by_role("row", name=agent["name"])).to_be_visible()
    check(page, "deleted-agents")
    button(page, f"Restore {agent['name']}").click()
    field(dialog(page), "New id").fill(new_id := unique("old"))
    check(page, "restore-agent")
    button(dialog(page), "Restore agent").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(agent["name"])
    assert api.agent(new_id)["document"]["system_prompt"] == "The original"

    api.ok("deleteAgent", id=twin["id"], expectedRevision=twin["revision"])
    page.goto(f"{server.api.url}/deleted-agents")
    button(page, f"Delete for good: {agent['name']}").click()
    button(dialog(page), "Delete for good").click()
    expect(page.get_by_role("row", name=agent["name"])).to_have_count(0)


def test_an_old_delete_dialog_does_not_delete_a_namesake(page, server, api):
    agent = api.create()
    open_delete_dialog(page, server, agent)
    api.ok("deleteAgent", id=agent["id"], expectedRevision=agent["revision"])
    api.create(agent["name"])
    button(dialog(page), "Delete agent").click()
    expect(dialog(page)).to_contain_text("was deleted, and another has its id")
    assert api.agent(agent["id"])
