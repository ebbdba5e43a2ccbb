import re

from playwright.sync_api import expect

from tests.support.pages import button, check, dialog, field


def test_an_admin_takes_a_head_and_verifies_the_log(open_page, installation, size):
    page = open_page(installation.serve(), size)
    page.goto("/settings/audit")
    button(page, "Take a head").click()
    expect(field(dialog(page), "Head")).to_have_value(re.compile(r"\d+:\w{64}"))
    head = field(dialog(page), "Head").input_value()
    check(page, "log-head")
    page.keyboard.press("Escape")

    for given, said in ((head, "It has the head that you kept"), (f"9{head}", "does not have the head that was kept")):
        page.get_by_label("A head that you kept").fill(given)
        button(page, "Verify the log").click()
        expect(page.locator("#verification")).to_contain_text(said)
    check(page, "log-broken")
