from playwright.sync_api import expect

from tests.support.installation import eventually, unique
from tests.support.pages import button, check, dialog, field, press
from tests.support.work import act, assign, duty

PICTURE = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def test_work_is_assigned_paused_and_terminated_in_the_view(open_page, server, api, model, model_server, size):
    heartbeat = {"enabled": True, "cron": "0 9 29 2 *", "timezone": "Europe/Paris"}
    page, agent = open_page(server, size), api.create(model=model, heartbeat=heartbeat)
    page.goto(f"/agents/{agent['id']}")
    page.get_by_role("link", name="Work", exact=True).click()
    expect(page.get_by_text("At 09:00 on February 29 (Europe/Paris)")).to_be_visible()
    press(page, button(page, "Pause"))
    expect(page.locator("#duty")).to_have_text("Paused")
    expect(button(page, "Resume")).to_be_focused()
    for text in ("Count the <b>crates</b> in the yard", "Order more"):
        button(page, "Assign a task").click()
        field(dialog(page), "Task").fill(text)
        button(dialog(page), "Assign").click()
        expect(page.get_by_role("row", name=text)).to_contain_text("Queued")
    button(page, "Cancel Order more").click()
    expect(page.get_by_role("row", name="Order more")).to_contain_text("Cancelled")
    check(page, "work-paused")

    model_server.reply("There are twelve.")
    button(page, "Resume").click()
    expect(page.get_by_role("row", name="<b>crates</b>")).to_contain_text("There are twelve.")
    expect(button(page, "Wake now")).to_be_visible()
    check(page, "work")
    button(page, "Terminate…").click()
    button(dialog(page), "Terminate").click()
    expect(page.locator("#duty")).to_have_text("Terminated")
    expect(button(page, "Assign a task")).to_have_count(0)


def test_the_chart_shows_who_reports_to_whom(open_page, server, api, size):
    def add(name, manager, **profile):
        return api.create(name, profile={"reportsTo": manager} | profile)["id"]

    gone = unique("board")
    chief = add("chief", gone, display="Chief <i>of</i> Staff", avatar="CS", color="#aa3300", title="Head", role="ceo")
    support = add("Support", chief, avatar=PICTURE, title="Head of Support")
    add("Billing", chief, avatar="💶", color="#17703a", role="accountant")
    refunds = add("Refunds", support, role="clerk")
    add("Returns", refunds)
    act(api, "pause", {"id": refunds})
    page = open_page(server, size)
    page.goto(f"/agents/{chief}/work")
    with page.expect_response("**/avatar") as picture:
        page.get_by_role("link", name="Organisation chart").click()
    assert (picture.value.headers["content-type"], picture.value.body()[:4]) == ("image/png", b"\x89PNG")
    expect(page.locator(".post.missing")).to_have_text(f"{gone}Missing")
    expect(page.get_by_role("list", name=f"Report to {gone}")).to_contain_text("Head · ceo")
    expect(page.locator(".avatar circle").first).to_have_css("stroke", "rgb(170, 51, 0)")
    team = page.get_by_role("list", name="Report to Chief <i>of</i> Staff")
    expect(team.get_by_role("link")).to_have_text(["Support", "Refunds", "1 more under Refunds", "Billing"])
    expect(team.get_by_role("list", name="Report to Support")).to_contain_text("Paused")
    check(page, "organisation-branch")
    press(page, page.get_by_role("link", name="1 more under Refunds"))
    expect(page.get_by_role("list", name="Report to Refunds")).to_contain_text("Returns")
    page.get_by_role("navigation", name="Reporting line").get_by_role("link", name="All").click()
    expect(page.get_by_role("list", name=f"Report to {gone}")).to_be_visible()
    check(page, "organisation")


def test_the_inbox_leads_to_an_agent_that_could_not_be_woken(page, api):
    agent = api.create(model={"provider": "gone", "id": "m"})
    assign(api, agent)
    eventually(lambda: duty(api, agent)["problem"])
    page.goto("/inbox")
    check(page, "inbox-stalled")
    page.get_by_role("link", name=f"See the work of {agent['id']}").click()
    expect(page.get_by_text("It could not be woken")).to_be_visible()
    button(page, "Cancel Count the crates").click()
    expect(page.get_by_text("It could not be woken")).to_have_count(0)
