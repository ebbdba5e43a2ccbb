from playwright.sync_api import expect

from tests.support.model_server import ANSWER
from tests.support.pages import button, check, field, open_tab


def say(page, message):
    field(page, "Message").fill(message)
    field(page, "Message").press("Enter")
    expect(page.locator(".said").last).to_have_text(message)


def test_instructions_opens_the_prompt_beside_a_chat_that_tries_the_draft(page, api, agent, model_server):
    page.goto(f"/agents/{agent['id']}")
    page.get_by_role("link", name="Instructions").click()
    expect(page.get_by_role("heading", name="Trying your draft")).to_be_visible()
    expect(field(page, "System prompt")).to_be_focused()
    page.keyboard.type("Unsaved prompt")
    say(page, "Hi")

    expect(page.locator(".turn").get_by_role("link", name="Draft")).to_be_visible()
    assert model_server.requests[0].messages[0] == ("system", "Unsaved prompt")
    assert api.agent(agent["id"])["revision"] == 1


def test_an_answer_goes_on_through_a_tab_switch_and_a_reload(page, agent, model_server):
    page.goto(f"/agents/{agent['id']}")
    button(page, "Chat").click()
    gate = model_server.hold("Still being written")
    say(page, "Hi")
    expect(page.locator(".answer")).to_have_text("Still")
    open_tab(page, "Advanced")
    page.reload()
    expect(page.locator(".answer")).to_have_text("Still")
    gate.set()
    expect(page.locator(".answer")).to_have_text("Still being written")


def test_an_answer_goes_on_when_the_server_is_killed_and_started_again(browser, installation, model_server):
    server = installation.serve()
    server.api.add_provider(model_server, makeDefault=True)
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(installation.cli("login-link").strip())
        button(page, "Chat").click()
        model_server.hold("Lost words")
        say(page, "Hi")
        expect(page.locator(".answer")).to_have_text("Lost")
        server.kill()
        installation.serve(server.port)
        expect(page.locator(".answer")).to_have_text(ANSWER, timeout=90_000)


def test_stopping_failing_reopening_and_the_activity_view(open_page, server, agent, model_server, size):
    page = open_page(server, size)
    page.goto(f"/agents/{agent['id']}")
    button(page, "Chat").click()
    model_server.hold("Cut short")
    say(page, "First conversation")
    expect(page.locator(".answer")).to_have_text("Cut")
    button(page, "Stop").click()
    expect(page.locator(".turn")).to_contain_text("Cancelled")

    button(page, "New conversation").click()
    expect(page.locator(".turn")).to_have_count(0)
    model_server.reply("The key is wrong", status=401)
    say(page, "Second conversation")
    expect(page.locator(".turn")).to_contain_text("The key is wrong")
    field(page, "Earlier conversations").click()
    check(page, "chat-failed")
    page.get_by_role("button", name="First conversation").click()
    expect(page.locator(".answer")).to_have_text("Cut")

    button(page, "Close chat").click()
    page.get_by_role("link", name="Activity").click()
    expect(page.locator("tbody .badge")).to_have_text(["Failed", "Cancelled"])
    check(page, "activity")


def test_a_message_to_an_agent_that_is_not_ready_is_kept_with_the_reason(page, api):
    page.goto(f"/agents/{api.create(model={'provider': 'gone', 'id': 'old'})['id']}")
    button(page, "Chat").click()
    field(page, "Message").fill("Keep me")
    button(page, "Send").click()
    expect(page.locator(".composer")).to_contain_text("gone:old is missing")
    button(page, "Try draft").click()
    expect(page.get_by_role("heading", name="Trying your draft")).to_be_visible()
    expect(field(page, "Message")).to_have_value("Keep me")
