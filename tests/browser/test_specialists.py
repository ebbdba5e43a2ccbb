import pytest
from playwright.sync_api import expect

from tests.support.pages import button, check, dialog

pytestmark = pytest.mark.own_catalog


def test_the_new_agent_dialog_installs_the_specialists(page):
    button(page, "New agent").click()
    expect(button(dialog(page), "Install specialists")).to_be_visible()
    check(page, "new-agent")
    page.set_viewport_size({"width": 390, "height": 844})
    check(page, "new-agent")
    page.set_viewport_size({"width": 1440, "height": 900})

    button(dialog(page), "Install specialists").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Decision")
    page.get_by_role("link", name="Coordinator").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Coordinator")
    expect(page.get_by_role("link", name="Lightweight helper")).to_be_visible()
    check(page, "specialists")
