from playwright.sync_api import expect

from tests.support.pages import button, check, dialog
from tests.support.protocols import request, with_key
from tests.support.publishing import publish, publishable
from tests.support.sharing import people
from tests.support.visitors import embed_key


def test_an_admin_disables_a_user_keeps_one_key_and_takes_another_over_later(open_page, shared, server, model, size):
    (owner,) = people(shared, "editor")
    agent = publish(server.api, publishable(server.api, model))
    kept, stopped = with_key(owner, agent), with_key(owner, agent)
    embed_key(owner, agent)

    def statuses():
        return [request(server, key, "GET", "/v1/models").status_code for key in (kept, stopped)]

    page = open_page(server, size)
    page.goto("/settings/users")
    button(page, f"Edit {owner.name}").click()
    dialog(page).get_by_label("Disabled").check()
    dialog(page).get_by_label(kept["keyName"]).check()
    check(page, "user-keys")
    button(dialog(page), "Save").click()
    expect(page.get_by_role("row", name=owner.name)).to_contain_text("Disabled")
    assert statuses() == [200, 401]

    page.goto("/settings/keys")
    expect(page.get_by_role("row", name=stopped["keyName"])).to_contain_text("Stopped")
    check(page, "keys")
    page.goto(f"/agents/{agent['id']}/publish")
    button(page, f"Take over {stopped['keyName']}").scroll_into_view_if_needed()
    check(page, "publish-keys")
    button(page, f"Take over {stopped['keyName']}").click()
    button(dialog(page), "Take over").click()
    expect(page.get_by_role("row", name=stopped["keyName"])).to_contain_text("Working")
    assert statuses() == [200, 200]
