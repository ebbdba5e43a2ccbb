"""The browser's own push service is out of reach, so its subscription is stood in for. The worker is real."""

import json
import socket
from types import SimpleNamespace

from playwright.sync_api import expect

from tests.support.client import faults
from tests.support.installation import eventually
from tests.support.pages import button, check, dialog, field
from tests.support.push import PushClient
from tests.support.site import serving

STAND_IN = """(({ endpoint, ...keys }) => {
    const subscription = { endpoint, toJSON: () => ({ endpoint, keys }), unsubscribe: async () => true };
    Notification.requestPermission = async () => localStorage.permission ?? "denied";
    PushManager.prototype.getSubscription = async () => (localStorage.keyLength ? subscription : null);
    PushManager.prototype.subscribe = async ({ applicationServerKey }) => {
        localStorage.keyLength = applicationServerKey.length;
        return subscription;
    };
})"""
SHOWN = """(data) => new Promise((resolve) => {
    registration.showNotification = async (title, options) => resolve(options);
    dispatchEvent(new PushEvent("push", { data }));
})"""


def test_an_admin_sets_up_notices_under_a_path_prefix(installation, open_page):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}/desk"
    server = installation.serve(port, {"RETINUE_PUBLIC_URL": url, "RETINUE_OUTBOUND_ALLOW": "127.0.0.1"})
    api, page = server.api, open_page(SimpleNamespace(url=server.api.url, api=server.api))
    with serving() as site:
        client = PushClient(f"{site.url}/push")
        page.add_init_script(f"{STAND_IN}({json.dumps(client.subscription)})")
        page.goto(f"{url}/settings/notices")
        button(page, "Turn on push in this browser").click()
        expect(page.get_by_role("alert").filter(has_text="Allow notifications")).to_be_visible()
        page.evaluate("() => { localStorage.permission = 'granted' }")
        button(page, "Turn on push in this browser").click()
        expect(page.get_by_text("This browser", exact=True)).to_be_visible()
        expect(button(page, "Turn on push in this browser")).to_be_hidden()
        assert page.evaluate("() => localStorage.keyLength") == "65"
        button(page, "Send a test to browser 1").click()
        expect(page.get_by_text("The test was sent.")).to_be_visible()
        (worker,) = eventually(lambda: page.context.service_workers)
        shown = worker.evaluate(SHOWN, json.dumps(client.read(site.requests[0].body)))
        assert worker.url == f"{url}/static/js/push-worker.js"
        assert (shown["body"][:17], shown["data"]) == ("A test from admin", f"{url}/inbox")

        site.pages["/archived"] = (410, {}, b"channel_is_archived")
        field(page, "Webhook address").fill(f"{site.url}/archived")
        field(page, "Inbox label (optional)").fill("Billing")
        button(page, "Add webhook").click()
        (webhook,) = eventually(lambda: api.query("{ noticeWebhooks { id channel inbox } }"))
        assert (webhook["channel"], webhook["inbox"]) == ("SLACK", "Billing")
        assert faults(api.send("testNoticeWebhook", id=webhook["id"])) == [("UNAVAILABLE", None)]
        button(page, "Change the Slack webhook for Billing").click()
        field(dialog(page), "New address").fill(f"{site.url}/live")
        with page.expect_navigation():
            button(dialog(page), "Save address").click()
        button(page, "Send a test to the Slack webhook for Billing").click()
        expect(page.get_by_text("The test was sent.")).to_be_visible()
    expect(page.get_by_role("group", name="Deliveries")).to_contain_text("410: channel_is_archived")
    assert site.url not in page.content()
    check(page, "notices")
    page.set_viewport_size({"width": 390, "height": 844})
    check(page, "notices")
    notices = api.query("{ notices { nodes { channel state } } }")["nodes"]
    assert [" ".join(notice.values()) for notice in notices] == ["SLACK DELIVERED", "SLACK FAILED", "PUSH DELIVERED"]
    assert "Slack webhook for Billing</td>" in api.http.get("/settings/secrets").text

    button(page, "Delete the Slack webhook for Billing").click()
    with page.expect_navigation():
        button(dialog(page), "Delete webhook").click()
    button(page, "Turn off browser 1").click()
    expect(button(page, "Turn on push in this browser")).to_be_visible()
    assert api.post("{ noticeWebhooks { id } secrets { id } }")["data"] == {"noticeWebhooks": [], "secrets": []}

    assert api.ok("subscribeToPush", "subscription { service }", **client.subscription)["subscription"]
    (subscription,) = api.query("{ pushSubscriptions { id } }")
    api.ok("unsubscribeFromPush", **subscription)
    responder = api.ok("createApiToken", "token", name="desk", role="RESPONDER")["token"]
    text = api.http.get("/settings/notices", headers={"Authorization": f"Bearer {responder}"}).text
    assert ("Turn on push" in text, "Deliveries" in text) == (True, False)
