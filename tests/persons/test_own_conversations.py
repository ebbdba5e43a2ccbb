"""Renaming, rating and deleting a conversation."""

import pytest

from tests.support.client import faults
from tests.support.installation import eventually, unique
from tests.support.sharing import people

pytestmark = pytest.mark.own_catalog  # Other tests forge runs, after which the common log would not verify.

FEEDBACK = "run { rating ratingComment }"


def test_only_its_owner_renames_shares_rates_or_deletes_it(shared, api, agent):
    ann, bob = people(shared, "editor", "editor")
    run = ann.ask(agent)
    at = {"id": run["conversationId"]}
    for other in (bob, api):
        refusals = [
            other.send("renameConversation", title="Mine", **at),
            other.send("shareConversation", **at),
            other.send("deleteConversation", **at),
            other.send("rateRun", id=run["id"], rating="UP", shareConversation=True),
        ]
        assert list(map(faults, refusals)) == [[("FORBIDDEN", "id")]] * 4
    renamed = ann.ok("renameConversation", "conversation { title shared }", title=" My\ntrip ", **at)
    assert renamed["conversation"] == {"title": "My trip", "shared": False}
    for title, code in ((" ", "INVALID"), ("x" * 101, "LIMIT_EXCEEDED")):
        assert faults(ann.send("renameConversation", title=title, **at)) == [(code, "title")]


def test_a_token_that_only_reads_changes_no_conversation(api, agent):
    run = api.ask(agent)
    reader = type(api)(api.url, api.ok("createApiToken", "token", name=unique("reads"), role="VIEWER")["token"])
    assert faults(reader.send("deleteConversation", id=run["conversationId"])) == [("FORBIDDEN", None)]
    assert faults(reader.send("rateRun", id=run["id"], rating="UP")) == [("FORBIDDEN", None)]


def test_feedback_replaces_what_was_given_and_can_be_taken_back(api, agent):
    run = api.ask(agent)
    given = api.ok("rateRun", FEEDBACK, id=run["id"], rating="DOWN", comment=" Too long. ")
    assert given["run"] == {"rating": "DOWN", "ratingComment": "Too long."}
    assert faults(api.send("rateRun", id=run["id"], comment="x" * 2_001)) == [("LIMIT_EXCEEDED", "comment")]
    assert api.ok("rateRun", FEEDBACK, id=run["id"])["run"] == {"rating": None, "ratingComment": None}


@pytest.mark.postgres
def test_deleting_leaves_no_text_a_log_that_verifies_and_what_was_spent(shared, api, model, model_server, agent):
    marker = unique("marker")
    parent = api.create(model=model, tools={"mode": "SELECTED", "allowed": ["delegate"]})
    model_server.call("delegate", agent=agent["id"], task=marker)
    run = api.ask(parent, marker, metadata={"note": marker})
    spent = api.agent(parent["id"], "spending { tokens }")
    assert spent["spending"]["tokens"] > 0
    of_child = api.run({"id": run["childIds"][0]})["conversationId"]
    assert faults(api.send("deleteConversation", id=of_child)) == [("INVALID", "id")]
    assert api.ok("deleteConversation", "deletedId", id=run["conversationId"])["deletedId"] == run["conversationId"]
    assert faults(api.send("deleteConversation", id=run["conversationId"])) == [("NOT_FOUND", "id")]
    assert marker not in shared.dump()
    assert api.agent(parent["id"], "spending { tokens }") == spent
    assert api.query("{ verifyLog { intact } }")["intact"]


def test_a_conversation_is_not_deleted_under_a_run(api, agent, model_server):
    held = model_server.hold()
    run = api.start(agent)
    assert faults(api.send("deleteConversation", id=run["conversationId"])) == [("IN_USE", "id")]
    assert faults(api.send("rateRun", id=run["id"], rating="UP")) == [("CONFLICT", "id")]
    api.ok("cancelRun", id=run["id"])
    held.set()
    api.ok("deleteConversation", id=run["conversationId"])


def test_nothing_is_remembered_of_a_conversation_that_is_deleted_meanwhile(shared, server, api, model, model_server):
    marker = unique("marker")
    agent = api.create(model=model, memory={"mode": "READ_WRITE"})
    held = model_server.hold_facts(f"- Likes {marker}")
    run = api.ask(agent)
    eventually(lambda: not model_server.facts)
    spent = api.agent(agent["id"], "spending { tokens }")
    api.ok("deleteConversation", id=run["conversationId"])
    held.set()
    eventually(lambda: api.agent(agent["id"], "spending { tokens }") != spent)
    later = api.ask(agent)
    eventually(lambda: api.run(later, "extraction { finishedAt }")["extraction"]["finishedAt"])
    assert marker not in shared.dump()
    assert run["id"] not in server.output
