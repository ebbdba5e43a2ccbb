"""Whom a conversation is with, by each way in."""

import openai
import pytest

from tests.support.chat_services import Telegram
from tests.support.client import faults
from tests.support.protocols import Chat, Peer, revoke, served, with_key
from tests.support.publishing import publish, publishable
from tests.support.sharing import people
from tests.support.visitors import TRUSTS_HOST, Visitor, embedded, identity_token

WHO = "endUser metadata person { id kind name namedBy }"


def person_of(api, run):
    return api.run(run, WHO)["person"]


def latest(api, agent):
    return api.query(f'{{ runs(agentId: "{agent["id"]}", first: 1) {{ nodes {{ id {WHO} }} }} }}')["nodes"][0]


def test_a_run_is_for_its_user_or_for_the_end_user_whom_they_name(shared, api, agent):
    ann, bob = people(shared, "editor", "editor")
    own = ann.run(ann.ask(agent), WHO)
    assert own["endUser"] is None
    assert own["person"] == {"id": ann.id, "kind": "USER", "name": ann.name, "namedBy": None}
    first, again, by_another = (who.ask(agent, endUser="c-1", metadata={"ticket": 7}) for who in (ann, ann, bob))
    seen = api.run(first, WHO)
    assert (seen["endUser"], seen["metadata"], seen["person"]["namedBy"]) == ("c-1", {"ticket": 7}, ann.name)
    assert seen["person"] == person_of(api, again)
    assert seen["person"]["id"] != person_of(api, by_another)["id"]
    for claimed in (bob.id, bob.name, seen["person"]["id"]):
        person = person_of(api, ann.ask(agent, endUser=claimed))
        assert person["kind"] == "END_USER"
        assert person["id"] not in (bob.id, seen["person"]["id"])


def test_a_conversation_stays_with_its_person(api, agent):
    theirs = api.ask(agent, endUser="c-1")
    assert person_of(api, api.ask(conversationId=theirs["conversationId"])) == person_of(api, theirs)
    for run in (theirs, api.ask(agent)):
        refused = api.send("startRun", conversationId=run["conversationId"], message="Hi", endUser="c-2")
        assert faults(refused) == [("FORBIDDEN", "end_user")]


def test_an_end_users_run_is_shown_no_history_of_another_person(api, agent):
    for earlier, is_shown in [({"endUser": "c-1"}, True), ({"endUser": "c-2"}, False), ({}, False)]:
        run = api.ask(agent, **earlier)
        for fields in (
            {"history": "INHERIT", "callerConversationId": run["conversationId"]},
            {"history": "SELECTED", "contextNodes": [f"{run['id']}.1"]},
        ):
            sent = api.send("startRun", agentId=agent["id"], message="Hi", endUser="c-1", wait=True, **fields)
            assert [code for code, _ in faults(sent)] == ([] if is_shown else ["NOT_FOUND"])


def test_a_retry_for_another_end_user_is_not_given_the_first_ones_run(api, agent):
    key = agent["id"]
    first = api.ask(agent, endUser="c-1", idempotencyKey=key)
    assert api.ask(agent, endUser="c-1", idempotencyKey=key)["id"] == first["id"]
    assert api.send("startRun", agentId=agent["id"], message="Hi", endUser="c-2", idempotencyKey=key)["problems"]


@pytest.mark.parametrize(
    ("field", "value", "path"),
    [
        ("endUser", " ", "end_user"),
        ("endUser", "x" * 257, "end_user"),
        ("metadata", [1], "metadata"),
        ("metadata", {"note": "x" * 16_000}, "metadata"),
    ],
    ids=["blank", "long", "list", "large"],
)
def test_a_bad_end_user_or_metadata_is_refused_by_name(api, agent, field, value, path):
    (problem,) = api.send("startRun", agentId=agent["id"], message="Hi", **{field: value})["problems"]
    assert problem["path"] == path


def test_a_child_run_is_for_its_parents_person(api, model, model_server, agent):
    parent = api.create(model=model, tools={"mode": "SELECTED", "allowed": ["delegate"]})
    model_server.call("delegate", agent=agent["id"], task="Look it up")
    run = api.ask(parent, endUser="c-1")
    assert person_of(api, {"id": run["childIds"][0]}) == person_of(api, run)


def test_a_key_has_end_users_of_its_own_and_its_successor_keeps_them(server, api, model, model_server):
    agent = served(api, model)

    def ask(agent, **parameters):
        Chat(server, agent, **parameters).ask("Hi")
        return latest(api, agent)

    first = ask(agent, user="ann", metadata={"order": "ord-7"})
    assert (first["endUser"], first["metadata"]) == ("ann", {"order": "ord-7"})
    assert "ord-7" not in str(model_server.requests[-1].body)
    assert ask(agent)["person"] is None
    assert ask(agent, safety_identifier="ann")["person"] == first["person"]
    assert ask(with_key(api, agent), user="ann")["person"]["id"] != first["person"]["id"]
    Peer(server, agent).ask("Hi", metadata={"endUser": "ann", "trace": "t-1"})
    by_a2a = latest(api, agent)
    assert (by_a2a["person"], by_a2a["metadata"]["trace"]) == (first["person"], "t-1")
    with pytest.raises(openai.BadRequestError, match="16,000"):
        ask(agent, metadata={"note": "x" * 16_000})
    revoke(api, agent)
    token = api.ok("createApiKey", "token", agentId=agent["id"], name=agent["keyName"])["token"]
    assert ask(agent | {"key": token}, user="ann")["person"] == first["person"]


def test_a_token_names_a_visitor_for_one_agent_and_their_earlier_turns_become_theirs(server, api, model):
    agent, key = embedded(api, model, **TRUSTS_HOST)
    visitor = Visitor(server, key)
    as_guest = visitor.ask()
    assert person_of(api, as_guest) is None
    known = person_of(api, visitor.ask(identity_token=identity_token("ann")))
    assert (known["kind"], known["name"]) == ("END_USER", "ann")
    assert person_of(api, as_guest) == known
    assert person_of(api, Visitor(server, key).ask(identity_token=identity_token("ann"))) == known
    assert person_of(api, api.ask(agent, identityToken=identity_token("ann"))) == known
    other = api.create(model=model, **TRUSTS_HOST)
    assert person_of(api, api.ask(other, identityToken=identity_token("ann")))["id"] != known["id"]


def test_a_channel_names_who_writes_to_it_directly_and_never_a_user(api, model):
    agent = publish(api, publishable(api, model))
    with Telegram() as telegram:
        telegram.attach(api, agent)
        telegram.ask("Hi", person="1")
        first = latest(api, agent)
        assert first["endUser"] == "1"
        telegram.link("1")
        telegram.ask("Hi", person="1")
        assert latest(api, agent)["person"]["id"] == first["person"]["id"]
        telegram.ask("Hi", person="2")
        assert latest(api, agent)["person"]["id"] != first["person"]["id"]
