"""The list of conversations, and the page of each."""

from bs4 import BeautifulSoup

from tests.support.model_server import ANSWER

ALL = """query($agent: ID, $filter: RunFilterInput) { allConversations(agentId: $agent, filter: $filter) {
    nodes { id title totals { turns tokens thumbsDown } } } }"""


def test_a_conversation_is_listed_added_up_and_read_only_by_those_who_may(server, api, model):
    agent = api.create(model=model)
    first = api.ask(agent, "MARK-public", endUser="Kim")
    second = api.ask(agent, "And then?", endUser="Kim", conversationId=first["conversationId"])
    api.ok("rateRun", id=second["id"], rating="DOWN", comment="Too short")
    private = api.ask(agent, "MARK-private")
    viewer = server.user("viewer")

    hidden, public = viewer.query(ALL, agent=agent["id"])["nodes"]
    tokens = sum(sum(api.run(run, "inputTokens outputTokens").values()) for run in (first, second))
    assert (hidden["title"], public["title"]) == ("", "MARK-public")
    assert public["totals"] == {"turns": 2, "tokens": tokens, "thumbsDown": 1}
    assert viewer.query(ALL, agent=agent["id"], filter={"search": "MARK"})["nodes"] == [public]

    listed = viewer.http.get(f"/agents/{agent['id']}/activity", params={"list": "conversations"}).text
    assert (public["id"] in listed, hidden["id"] in listed, "MARK-private" in listed) == (True, True, False)
    assert f"/conversations/{public['id']}" in viewer.http.get(f"/runs/{first['id']}").text
    page = viewer.http.get(f"/conversations/{public['id']}").text
    assert all(part in page for part in ("And then?", ANSWER, "Kim", "Too short", f"/runs/{second['id']}"))
    page = viewer.http.get(f"/conversations/{hidden['id']}").text
    assert ("Private to" in page, private["id"] in page, "MARK" in page, ANSWER in page) == (True, True, False, False)
    viewer.close()


def test_a_run_with_a_child_has_the_same_figures_in_the_list_and_on_its_page(api, model, model_server):
    agent = api.create(model=model)
    model_server.call("delegate", agent=api.create(model=model)["id"], task="Look it up")
    run = api.ask(agent)
    listed = BeautifulSoup(api.http.get(f"/agents/{agent['id']}/activity").text, "html.parser")
    *_, took, tokens, _ = [cell.text for cell in listed.select_one(f"tr:has(a[href$='{run['id']}'])").select("td")]
    page = BeautifulSoup(api.http.get(f"/runs/{run['id']}").text, "html.parser")
    facts = {fact.dt.text: fact.dd.text for fact in page.select(".facts > div")}
    assert "by its children" in facts["Tokens"]
    assert (facts["Took"].split(", and")[0], facts["Tokens"].split(":")[0]) == (took, tokens)


def test_a_conversation_names_its_agent_and_has_what_a_stopped_turn_had_said(api, model, model_server):
    agent = api.create(model=model)
    model_server.hold("Unfinished thoughts")
    run = api.start(agent, endUser="Kim")
    api.until(run, "text_delta")
    api.ok("cancelRun", id=run["id"])
    api.wait(run)
    page = BeautifulSoup(api.http.get(f"/conversations/{run['conversationId']}").text, "html.parser")
    facts = {fact.dt.text: fact.dd.text.strip() for fact in page.select(".facts > div")}
    assert (facts["Agent"], page.select_one(".answer").text.strip()) == (agent["name"], "Unfinished")
    listed = BeautifulSoup(api.http.get("/runs", params={"list": "conversations"}).text, "html.parser")
    assert agent["name"] in listed.select_one(f"tr:has(a[href$='{run['conversationId']}'])").text
