"""What staff see of a private run, and how an admin opens it."""

from playwright.sync_api import expect

from tests.support.pages import button, check, field
from tests.support.sharing import people


def test_an_admin_finds_a_persons_runs_and_opens_a_private_one(shared, server, page, agent):
    (ann,) = people(shared, "editor")
    run = ann.ask(agent, "What is my notice period?")
    ann.ok("rateRun", id=run["id"], rating="DOWN", comment="It missed the point.")
    ann.ask(agent, "Where is my kettle?", endUser="customer-17")
    page.goto(f"{server.url}/agents/{agent['id']}/activity")
    page.get_by_text("By person", exact=True).click()
    totals = page.get_by_role("group", name="Figures by person")
    expect(totals).to_contain_text("customer-17")
    check(page, "activity-by-person")
    totals.get_by_role("link", name=ann.name).click()
    expect(field(page, "Person")).to_have_value(ann.id)
    expect(page.locator("main")).not_to_contain_text("kettle")
    page.get_by_role("link", name="Private", exact=True).click()
    expect(page.locator("main")).to_contain_text("It missed the point.")
    expect(page.locator("main")).not_to_contain_text("notice period")
    check(page, "run-private")
    field(page, "Reason").fill("She reported it")
    button(page, "Open conversation").click()
    expect(page.locator("main")).to_contain_text("What is my notice period?")
    check(page, "run-opened")


def test_an_admin_sets_and_resets_a_persons_ceiling(shared, server, page, agent):
    (ann,) = people(shared, "editor")
    ann.ask(agent)
    page.goto(f"{server.url}/settings/ceilings")
    field(page, "User").select_option(ann.id)
    button(page, "Set their own ceiling").click()
    field(page, "Monthly tokens").fill("10")
    check(page, "ceiling-dialog")
    button(page, "Save").click()
    expect(page.get_by_role("row", name=ann.name)).to_contain_text("10 tokens")
    check(page, "ceilings")
    assert ann.send("startRun", agentId=agent["id"], message="Hi")["problems"]
    button(page, f"Reset the ceiling of {ann.name}").click()
    expect(page.get_by_role("row", name=ann.name)).to_contain_text("Everyone’s")
