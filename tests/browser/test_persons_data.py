import zipfile

from playwright.sync_api import expect

from tests.runtime.test_memory import WRITES, extracted
from tests.support.everything import AWKWARD
from tests.support.installation import unique
from tests.support.model_server import Reply
from tests.support.pages import button, check, dialog, field
from tests.support.protocols import with_key
from tests.support.sharing import people


def test_a_user_sees_and_deletes_what_is_remembered_of_them(open_page, size, server, shared, api, model, model_server):
    (ann,) = people(shared, "editor")
    model_server.facts.append(Reply(f"Ann prefers parcels on Fridays.\n{AWKWARD}"))
    extracted(ann, ann.ask(api.create(unique("Office assistant"), model=model, memory=WRITES)))
    page = open_page(server, size, ann.id)
    page.locator("header.top summary").click()
    page.get_by_role("link", name="What agents remember of you").click()
    expect(page.get_by_text(AWKWARD)).to_be_visible()
    check(page, f"your-memory-{size}")
    button(page, "Forget Ann prefers parcels on Fridays.").click()
    expect(page.get_by_text("Ann prefers")).to_have_count(0)
    button(page, "Forget everything").click()
    button(dialog(page), "Forget everything").click()
    expect(page.get_by_text("Nothing is remembered of you")).to_be_visible()


def test_an_admin_exports_and_erases_an_end_user_and_renames_and_deletes_a_user(open_page, size, server, shared, agent):
    (ann,) = people(shared, "editor")
    customer, name = unique("customer"), unique("Annie")
    ann.ask(agent, endUser=customer)
    with_key(ann, agent)
    page = open_page(server, size)
    page.goto(f"{server.url}/settings/end-users?search={customer}")
    check(page, f"end-users-{size}")
    button(page, f"Data of {customer}").click()
    with page.expect_download() as download:
        button(dialog(page), "Export").click()
    assert customer.encode() in zipfile.ZipFile(download.value.path()).read("person.json")
    check(page, f"person-data-{size}")
    button(dialog(page), "Erase…").click()
    expect(dialog(page)).to_contain_text("1 conversation,")
    check(page, f"erase-person-{size}")
    button(dialog(page), "Erase").click()
    expect(page.get_by_text(customer)).to_have_count(0)

    page.goto(f"{server.url}/settings/users")
    button(page, f"Edit {ann.name}").click()
    field(dialog(page), "Name").fill(name)
    button(dialog(page), "Save").click()
    expect(button(page, f"Delete {name}")).to_be_visible()
    check(page, f"users-{size}")
    button(page, f"Delete {name}").click()
    expect(dialog(page)).to_contain_text("Keys that stop for good")
    check(page, f"delete-user-{size}")
    button(dialog(page), "Delete user").click()
    expect(page.get_by_text(name)).to_have_count(0)
