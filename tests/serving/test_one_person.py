"""One person is not taken for another."""

import json
from datetime import timedelta

import openai
import pytest
from sqlalchemy import update

from retinue.conversations.tables import Conversation
from retinue.core import clock
from retinue.flows.store import locked_state
from retinue.runtime.tables import Run
from tests.support.chat_services import Receiver
from tests.support.client import faults
from tests.support.handoffs import HANDS_OFF, script_question
from tests.support.installation import unique
from tests.support.model_server import ANSWER
from tests.support.protocols import Chat, served
from tests.support.publishing import FINISH, publish, publishable
from tests.support.visitors import TRUSTS_HOST, Visitor, embedded, identity_token
from tests.support.work import runs_of

REFUSED = [("FORBIDDEN", "identity_token")]


def conversation_of(api, run):
    return api.run(run, "conversationId")["conversationId"]


def starter(api, agent, run):
    """Sends a further message to the run's conversation, and gives the problems."""
    fields = {"agentId": agent["id"], "conversationId": run["conversationId"], "message": "More", "wait": True}
    return lambda **more: faults(api.send("startRun", **fields | more))


def test_an_identified_visitors_token_alone_neither_shows_nor_continues_their_conversation(
    server, api, model, model_server
):
    _, key = embedded(api, model, **TRUSTS_HOST)
    visitor, token = Visitor(server, key), identity_token("C-1")
    turn = visitor.say("MARK-private", identity_token=token)
    api.wait(turn)
    visitor.seen = ""
    for other in ({}, {"Identity-Token": identity_token("C-2")}, {"Identity-Token": token[:-5]}):
        for method, path, body in [("GET", "conversation", None), ("POST", "turns", {"message": "Hi"})]:
            refused = visitor.request(method, path, json=body, headers=other)
            assert (refused.status_code, faults(refused.json())) == (403, REFUSED), path
    assert ("MARK" in visitor.seen, turn["id"] in visitor.seen, len(model_server.requests)) == (False, False, 1)

    for own in (token, identity_token("C-1")):
        visitor.http.headers["Identity-Token"] = own
        assert (visitor.ask()["answer"], visitor.turns[0]["message"]) == (ANSWER, "MARK-private")


def test_start_run_goes_on_only_for_the_same_subject(shared, api, model):
    agent, token, key = api.create(model=model, **TRUSTS_HOST), identity_token("C-1"), unique("key")
    run = api.ask(agent, "Hi", idempotencyKey=key)
    start, others = starter(api, agent, run), identity_token("C-2")
    assert start(identityToken=token) == []
    assert start() == start(identityToken=others) == start(identityToken=identity_token("C-1", age=400)) == REFUSED
    assert start(conversationId=None, message="Hi", idempotencyKey=key, identityToken=others) == REFUSED
    assert start(conversationId=None, identityToken=others) == []  # Its refusals have not spent it.
    assert "same subject" in shared.cli("run", agent["id"], "Hi", "--conversation", run["conversationId"], status=1)

    def writes_slots():
        return "state_written" in json.dumps(api.run(runs_of(api, agent)[-1])["events"])

    assert (start(identityToken=token), writes_slots()) == ([], False)
    assert (start(identityToken=identity_token("C-1")), writes_slots()) == ([], True)
    with shared.database() as database, database.writing() as session:
        session.run(update(Run).filter_by(id=run["id"]).values(created_at=clock.now() - timedelta(days=2)))
    assert (start(identityToken=identity_token("C-1", age=400)), writes_slots()) == ([], False)
    assert start(identityToken=identity_token("C-1", age=25 * 3600)) == REFUSED

    other_agent = api.create(model=model)["id"]
    assert (start(agentId=other_agent, keepHistory=True), start(agentId=other_agent)) == (REFUSED, [])


def test_the_chat_keeps_the_token_for_the_next_message(api, model):
    agent, token = api.create(model=model, **TRUSTS_HOST), identity_token("C-1")
    pane = api.http.post(f"/agents/{agent['id']}/chat", data={"message": "Hi", "identity_token": token})
    assert f'value="{token}"' in pane.text
    assert starter(api, agent, api.wait(runs_of(api, agent)[0]))() == REFUSED


def test_a_conversation_whose_subject_was_not_stored_goes_on_for_the_same_claims(shared, api, model):
    agent = api.create(model=model, **TRUSTS_HOST)
    run = api.ask(agent, identityToken=identity_token("C-1"))
    with shared.database() as database, database.writing() as session:
        session.get_one(Conversation, run["conversationId"]).subject = "unknown"
    start = starter(api, agent, run)
    assert start() == start(identityToken=identity_token("C-2")) == REFUSED
    assert start(identityToken=identity_token("C-1")) == start(identityToken=identity_token("C-1")) == []


def test_what_a_guest_proved_is_not_the_persons_who_then_signs_in(shared, server, api, model):
    state = TRUSTS_HOST["state"] | HANDS_OFF["state"]
    visitor = Visitor(server, embedded(api, model, **TRUSTS_HOST | {"state": state})[1])
    conversation = conversation_of(api, visitor.ask())

    def slots(**writers):
        with shared.database() as database, database.writing() as session:
            row = locked_state(session, session.get_one(Conversation, conversation))
            at = clock.now().isoformat()
            row.writes = row.writes | {name: {"value": True, "writer": by, "at": at} for name, by in writers.items()}
            return sorted(row.writes)

    for left in (["customer", "stuck"], ["customer", "proved", "stuck"]):  # The second time it is their own proof.
        slots(proved="verifier:lookup", stuck="llm")
        visitor.http.headers["Identity-Token"] = identity_token("C-1")
        visitor.ask()
        assert slots() == left


def test_in_a_room_one_persons_verification_is_not_the_nexts(shared, api, model):
    agent = served(api, model, **HANDS_OFF)

    def slots(**more):
        with shared.database() as database, database.writing() as session:
            row = locked_state(session, session.get_one(Conversation, conversation))
            row.writes = row.writes | more
            return list(row.writes)

    with Receiver() as channel:
        channel.attach(api, agent).change(rooms=[{"id": "r"}])
        channel.ask("Hi", person="1", room="r", mention=True)
        conversation = conversation_of(api, runs_of(api, agent)[0])
        slots(proved={"value": True, "writer": "verifier:code", "at": "2026-01-01T00:00:00Z"})
        for person, left in (("1", ["proved"]), ("2", [])):
            channel.ask("More", person=person, room="r", mention=True)
            assert slots() == left


def test_on_v1_an_agent_with_verifiers_or_handoffs_needs_a_user(server, api, model, model_server):
    child = publish(api, publishable(api, model, finish=FINISH, **HANDS_OFF))
    routes = {"routes": {"on": {"agent": child["id"], "task": "Ask."}}}
    delegates = {"tools": {"mode": "SELECTED", "allowed": ["delegate"], "agents": [child["id"]]}}
    for fields in (TRUSTS_HOST, HANDS_OFF, routes, delegates):
        chat = Chat(server, served(api, model, **fields))
        for nobody in ({}, {"user": " "}):
            with pytest.raises(openai.BadRequestError) as refused:
                chat.ask("Hi", **nobody)
            assert refused.value.param == "user"
        assert chat.ask("Hi", user="ann") == chat.ask("Hi", safety_identifier="ann") == ANSWER


@pytest.mark.parametrize("users", [("ann", "bob"), ("ann", "ann")])
def test_on_v1_two_who_write_the_same_words_each_get_their_own_staff_answer(server, api, model, model_server, users):
    agent = served(api, model, **HANDS_OFF)
    chats = [Chat(server, agent, user=user) for user in users]
    for chat in chats:
        script_question(model_server)
        chat.ask("Help")
    for number, chat in enumerate(chats):
        model_server.reply(f"For {number}.")
        api.reply(api.run(chat.run), "Yes")
    assert [chat.ask("News?") for chat in chats] == ["For 0.", "For 1."]


@pytest.mark.postgres
def test_on_v1_a_history_that_fits_two_conversations_goes_on_with_neither(server, api, model, model_server):
    agent = served(api, model)
    ann, bob = (Chat(server, agent, [{"role": "system", "content": f"MARK-{name}"}]) for name in ("ann", "bob"))
    for chat in (ann, bob):
        chat.ask("Hi")
    first = {conversation_of(api, chat.run) for chat in (ann, bob)}
    for chat, other in ((ann, "MARK-bob"), (bob, "MARK-ann")):
        chat.ask("More")
        assert (conversation_of(api, chat.run) in first, other in model_server.requests[-1].text) == (False, False)


def test_on_v1_a_regenerated_answer_does_not_land_in_a_strangers_conversation(server, api, model, model_server):
    agent = served(api, model)
    ann, bob = (Chat(server, agent, [{"role": "system", "content": f"MARK-{name}"}]) for name in ("ann", "bob"))
    bob.ask("Hi")
    bob.ask("More")
    ann.ask("Hi")
    own = conversation_of(api, ann.run)
    Chat(server, agent, bob.messages[:3]).ask("More")
    assert "MARK-ann" not in model_server.requests[-1].text
    ann.ask("And I?")
    assert conversation_of(api, ann.run) == own
