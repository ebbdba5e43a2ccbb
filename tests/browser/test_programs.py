from playwright.sync_api import expect

from tests.support.pages import button, check, dialog, field
from tests.support.site import serving


def add(page, kind):
    page.goto("/programs")
    page.get_by_text("Add Program").click()
    page.get_by_role("link", name=kind, exact=True).click()


def run(page, arguments, output):
    field(page, "Arguments, as JSON").fill(arguments)
    button(page, "Run").click()
    expect(page.locator("#result")).to_contain_text(output)


def test_a_function_is_written_mended_run_marked_and_deleted(open_page, server, size):
    page, name = open_page(server, size), f"count_words_{size}"
    add(page, "Python function")
    source = field(page, "Python").input_value().replace("count_words", name)
    field(page, "File name").fill(f"words_{size}")
    field(page, "Python").fill(source + "oops(\n")
    button(page, "Save").click()
    expect(page.get_by_role("status")).to_contain_text("Line 12: SyntaxError")
    check(page, "program-file")

    page.goto("/programs")
    check(page, "programs")
    page.get_by_role("link", name=f"Edit words_{size}.py").click()
    field(page, "Python").fill(source)
    button(page, "Save").click()
    page.get_by_role("link", name=name).click()
    field(page, "Arguments, as JSON").fill("{")
    button(page, "Run").click()
    expect(page.get_by_text("This is not JSON")).to_be_visible()
    run(page, '{"text": "one two three"}', "3")
    button(page, "Favourite").click()
    expect(button(page, "Favourite")).to_have_attribute("aria-pressed", "true")
    check(page, "program")

    page.goto("/programs")
    expect(page.locator("tbody tr").first).to_contain_text(name)
    field(page, "Search Programs").fill(f"words {size}")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name=name).click()
    button(page, "Delete…").click()
    expect(dialog(page)).to_contain_text(name)
    check(page, "program-delete")
    button(dialog(page), "Delete file").click()
    expect(page.get_by_role("heading", name="Programs", exact=True)).to_be_visible()
    expect(page.get_by_role("link", name=name)).to_have_count(0)

    page.goto("/programs/shell")
    expect(page.get_by_text("is no sandbox")).to_be_visible()
    check(page, "program-shell")


def test_applications_are_added_edited_run_and_deleted(open_page, server, size):
    page = open_page(server, size)
    add(page, "Command")
    field(page, "Name").fill(f"say_{size}")
    field(page, "Description").fill("Says it back.")
    field(page, "Command").fill("echo 'You said:' {typo}")
    button(page, "Save").click()
    expect(page.get_by_text('The schema has no property "typo"')).to_be_visible()
    check(page, "program-command")
    field(page, "Command").fill("echo 'You said:' {query}")
    button(page, "Save").click()
    run(page, '{"query": "hello"}', "You said: hello")
    server.api.ok("deleteApplication", name=f"say_{size}", expectedRevision=1)

    with serving() as site:
        add(page, "HTTP operation")
        field(page, "Name").fill(f"find_order_{size}")
        field(page, "Description").fill("Finds an order by its number.")
        field(page, "URL").fill(f"{site.url}/orders/{{query}}")
        field(page, "Headers (optional)").fill("X-Key: a-sealed-value")
        button(page, "Save").click()
        page.get_by_role("link", name="Edit", exact=True).click()
        expect(field(page, "Headers (optional)")).to_have_value("X-Key:")
        check(page, "program-http")
        field(page, "Risk").select_option("read")
        button(page, "Save").click()
        run(page, '{"query": "7"}', "Succeeded")
        assert (site.requests[0].path, site.requests[0].headers["x-key"]) == ("/orders/7", "a-sealed-value")
    check(page, "program-application")
    button(page, "Delete…").click()
    button(dialog(page), "Delete Program").click()
    expect(page.get_by_role("heading", name="Programs", exact=True)).to_be_visible()
