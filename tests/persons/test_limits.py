"""Rates and monthly ceilings for each person, and rotating the key that names them."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.client import Client, faults
from tests.support.protocols import Chat, served
from tests.support.sharing import people
from tests.support.visitors import TRUSTS_HOST, Visitor, embedded, identity_token

AT_CEILING = [("LIMIT_EXCEEDED", "person")]


def test_each_end_user_of_a_key_has_a_rate_and_the_key_a_ceiling(server, api, model):
    agent = served(api, model, {"rateLimits": {"visitor": {"max": 1}, "ip": {"max": 1}, "key": {"max": 3}}})
    Chat(server, agent, user="ann").ask("Hi")
    with pytest.raises(openai.RateLimitError, match="The limit is 1 in"):
        Chat(server, agent, user="ann").ask("Hi")
    Chat(server, agent, user="bob").ask("Hi")
    Chat(server, agent, user="cy").ask("Hi")
    with pytest.raises(openai.RateLimitError, match="The limit is 3 in"):
        Chat(server, agent, user="di").ask("Hi")


def test_someone_whom_a_token_names_has_one_rate_in_all_their_tabs(server, api, model):
    _, key = embedded(api, model, publish={"rateLimits": {"visitor": {"max": 1}}}, **TRUSTS_HOST)
    Visitor(server, key).ask(identity_token=identity_token("ann"))
    refused = Visitor(server, key).post("turns", message="Hi", identity_token=identity_token("ann"))
    assert (refused.status_code, "The limit is 1 in" in refused.text) == (429, True)
    Visitor(server, key).ask(identity_token=identity_token("bob"))


def test_a_rotated_key_keeps_its_end_users_and_conversations(shared, server, api, model):
    agent = served(api, model)
    at = {"agentId": agent["id"], "id": agent["keyName"]}
    before = Chat(server, agent, user="ann")
    before.ask("Hi")
    (editor,) = people(shared, "editor")
    assert faults(editor.send("rotateApiKey", **at)) == [("FORBIDDEN", "id")]
    second = agent | {"key": api.ok("rotateApiKey", "token", keepOldFor="1h", **at)["token"]}
    after = Chat(server, second, before.messages, user="ann")
    after.ask("More")
    assert api.run(after.run, "conversationId person { id }") == api.run(before.run, "conversationId person { id }")
    Chat(server, agent).ask("The old token works meanwhile")
    third = shared.cli("keys", "rotate", agent["id"], agent["keyName"]).strip()
    Chat(server, agent | {"key": third}).ask("Hi")
    for old in (agent, second):
        with pytest.raises(openai.AuthenticationError):
            Chat(server, old).ask("Hi")


@pytest.mark.postgres
def test_a_persons_ceiling_holds_across_servers_agents_deletions_and_made_up_names(installation, model_server):
    first, second = installation.serve(), installation.serve()
    api = first.api
    model = api.add_provider(model_server)
    agents = [api.create(model=model), api.create(model=model)]
    public = served(api, model)
    ann, bob = people(installation, "editor", "editor")
    assert faults(ann.send("setPersonCeiling", expectedRevision=0)) == [("FORBIDDEN", None)]
    api.ok("setPersonCeiling", expectedRevision=0, monthlyTokens=10)
    assert faults(api.send("setPersonCeiling", expectedRevision=0)) == [("CONFLICT", "expected_revision")]

    def ask(number):
        client = Client((first, second)[number % 2].url, ann.token)
        fields = {"agentId": agents[number // 2]["id"], "message": "Hi", "wait": True}
        return client.send("startRun", "run { status conversationId }", **fields)["run"]

    with ThreadPoolExecutor() as pool:
        runs = list(filter(None, pool.map(ask, range(4))))
    assert len(model_server.requests) == [run["status"] for run in runs].count("SUCCEEDED") == 1
    for run in runs:
        ann.ok("deleteConversation", id=run["conversationId"])
    for more in ({}, {"endUser": "made-up"}):
        assert faults(ann.send("startRun", agentId=agents[0]["id"], message="Hi", **more)) == AT_CEILING
    assert bob.ask(agents[0])["status"] == "SUCCEEDED"
    Chat(first, public, user="cy").ask("Hi")
    with pytest.raises(openai.RateLimitError, match="monthly ceiling of 10 tokens for one person"):
        Chat(second, public, user="cy").ask("Hi")

    own = api.ok("setPersonCeiling", "ceiling { revision }", personId=ann.id, expectedRevision=0)["ceiling"]
    assert ann.ask(agents[0])["status"] == "SUCCEEDED"
    listed = api.query("{ personCeilings { nodes { person { name } monthlyTokens spentTokens } } }")["nodes"]
    assert [(each["monthlyTokens"], each["spentTokens"]) for each in listed] == [(None, 36), (10, 18), (10, 18)]
    api.ok("removePersonCeiling", personId=ann.id, expectedRevision=own["revision"])
    assert faults(ann.send("startRun", agentId=agents[0]["id"], message="Hi")) == AT_CEILING
