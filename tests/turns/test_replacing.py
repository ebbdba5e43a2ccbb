"""Regenerating and editing the last turn."""

import pytest

from tests.support.client import faults
from tests.support.members import with_tools

pytestmark = pytest.mark.own_catalog


def try_replacing(api, run, **fields):
    return faults(api.send("startRun", message="Again", replaces=run["id"], **fields)["problems"])


@pytest.mark.postgres
def test_a_replaced_turn_leaves_the_models_history_and_stays_in_the_record(api, agent, model_server):
    for text in ("A1", "Wrong", "A2", "A3"):
        model_server.reply(text)
    first = api.ask(agent, "Q1")
    conversation = first["conversationId"]
    mistyped = api.ask(agent, "Mistyped", conversationId=conversation)
    edited = api.ask(None, "Q2", replaces=mistyped["id"], idempotencyKey=conversation)
    assert api.ask(None, "Q2", replaces=mistyped["id"], idempotencyKey=conversation)["id"] == edited["id"]
    assert try_replacing(api, mistyped) == try_replacing(api, first) == [("CONFLICT", "replaces")]
    api.ask(agent, "Q3", conversationId=conversation)

    said = [[text for role, text in request.messages if role != "system"] for request in model_server.requests[2:]]
    assert said == [["Q1", "A1", "Q2"], ["Q1", "A1", "Q2", "A2", "Q3"]]
    assert api.run(mistyped, "output replacedById") == {"output": "Wrong", "replacedById": edited["id"]}


def test_a_turn_that_wrote_is_replaced_only_on_the_persons_word(api, model, model_server, shop):
    agent = api.create(model=model, tools=with_tools("look_up", "refund"))
    model_server.call("look_up", customer="C-1")
    looked = api.ask(agent)
    model_server.call("refund", customer="C-1")
    refunded = api.ask(None, replaces=looked["id"])
    assert [name for name, _ in shop.take_calls()] == ["look_up", "refund"]

    assert try_replacing(api, refunded) == [("PRECONDITION_REQUIRED", "repeat_writes")]
    gate = model_server.hold()
    again = api.start(None, replaces=refunded["id"], repeatWrites=True)
    assert try_replacing(api, again) == [("CONFLICT", "replaces")]
    gate.set()
    assert api.wait(again)["status"] == "SUCCEEDED"


def test_a_write_is_asked_about_however_many_tries_ago_it_was_made(api, model, model_server, shop):
    agent = api.create(model=model, tools=with_tools("refund"))
    model_server.call("refund", customer="C-1")
    only_talked = api.ask(None, replaces=api.ask(agent)["id"], repeatWrites=True)
    assert [name for name, _ in shop.take_calls()] == ["refund"]
    assert try_replacing(api, only_talked) == [("PRECONDITION_REQUIRED", "repeat_writes")]
    next_turn = api.ask(agent, conversationId=only_talked["conversationId"])
    assert try_replacing(api, next_turn, wait=True) == []
