"""What staff answer reaches the person who asked, whatever becomes of the run."""

import pytest
from a2a import types
from sqlalchemy import update

from retinue.conversations.tables import Conversation
from retinue.core import clock
from retinue.core.data.canonical import text_hash
from retinue.flows.store import locked_state
from retinue.flows.subagents import NO_ANSWER
from retinue.runtime.tables import Pause
from retinue.serving.widget.visitors import forget_visitors
from tests.support.chat_services import Receiver
from tests.support.handoffs import HANDS_OFF, let_pass, script_question
from tests.support.installation import eventually
from tests.support.model_server import ANSWER
from tests.support.protocols import Chat, Peer, revoke, served
from tests.support.publishing import FINISH, publish, publishable
from tests.support.visitors import Visitor, embed_key, embedded
from tests.support.work import runs_of

WORDS = "Collect order A-77 on Monday."
PASSED_ON = f"A person on our team answered:\n\n{WORDS}"
FILTER = {"outputFilter": {"patterns": {"order": r"A-\d+"}}}


@pytest.mark.parametrize("cause", ["model", "ceiling"])
def test_when_no_model_can_word_it_every_entry_gets_the_staffs_own_words(server, api, model, model_server, cause):
    # Each question takes 18 tokens, so the fifth reaches the ceiling.
    agent = served(api, model, **HANDS_OFF, **{"budget": {"monthlyTokens": 90}} if cause == "ceiling" else {})
    visitor, peer = Visitor(server, embed_key(api, agent)), Peer(server, agent)
    whole, streamed = Chat(server, agent, user="ann"), Chat(server, agent, user="bob")
    with Receiver() as channel:
        for ask in (visitor.ask, peer.say, whole.ask, streamed.say, channel.attach(api, agent).ask):
            script_question(model_server)
            ask("Help")
        for run in runs_of(api, agent):
            if cause == "model":
                model_server.reply("MARK-upstream", status=400)
            ended = api.reply(api.run(run), WORDS)
            assert (ended["status"], ended["output"], bool(ended["problem"])) == ("FAILED", PASSED_ON, True)

        (turn,) = visitor.turns
        peer.get(peer.task.id)
        got = [turn["answer"], peer.said, whole.ask("News?"), streamed.say("News?"), channel.next_reply().text]
        assert (got, turn["status"], peer.state) == ([PASSED_ON] * 5, "succeeded", "COMPLETED")
        assert len(peer.list(status=types.TaskState.TASK_STATE_COMPLETED).tasks) == 1
        assert visitor.post(f"turns/{turn['id']}/rating", rating="up").status_code == 204
        for ask in (visitor.ask, peer.say, whole.ask, channel.ask) if cause == "model" else ():
            ask("Thanks")
            assert model_server.requests[-1].messages[-2] == ("assistant", PASSED_ON)


def test_they_outlive_a_withheld_answer_a_later_timeout_and_a_cancellation(shared, server, api, model, model_server):
    agent = served(api, model, FILTER, **HANDS_OFF)
    visitor = Visitor(server, embed_key(api, agent))

    def answered_and_asked_again():
        script_question(model_server)
        script_question(model_server, "And when?")
        turn = visitor.ask()
        assert api.reply(api.run(turn), WORDS)["status"] == "PAUSED"
        return turn

    script_question(model_server)
    model_server.reply("Collect order A-99.")
    api.reply(api.run(visitor.ask()), WORDS)
    assert visitor.turns[-1]["answer"] == PASSED_ON

    stopped = visitor.post(f"turns/{answered_and_asked_again()['id']}/cancel").json()
    assert (stopped["status"], stopped["answer"]) == ("cancelled", PASSED_ON)

    turn = answered_and_asked_again()
    with shared.database() as database, database.writing() as session:
        session.run(update(Pause).filter_by(root_id=turn["id"]).values(expires_at=clock.now()))
    assert eventually(lambda: visitor.turns[-1]["answer"]) == f"{PASSED_ON}\n\n{NO_ANSWER}"


@pytest.mark.parametrize("policy", [None, FILTER])
def test_they_take_the_place_of_a_wording_that_was_cut_off(server, api, model, model_server, policy):
    agent = served(api, model, policy, **HANDS_OFF)
    visitor, chat = Visitor(server, embed_key(api, agent)), Chat(server, agent, user="ann")
    for ask, ending in ((visitor.ask, "length"), (chat.say, "content_filter")):
        script_question(model_server)
        ask("Help")
        model_server.reply("Our team says", finish=ending)
        api.reply(api.run(runs_of(api, agent)[-1]), WORDS)
    assert [(turn["answer"], turn["truncated"]) for turn in visitor.turns] == [(PASSED_ON, False)]
    assert chat.say("News?").endswith(PASSED_ON)


def test_on_v1_a_client_that_drops_old_messages_fetches_them_by_the_reference(server, api, model, model_server):
    agent = served(api, model, **HANDS_OFF)
    chat = Chat(server, agent, user="ann")
    chat.ask("Hello")
    script_question(model_server)
    chat.ask("Help")
    run = api.run(chat.run)
    del chat.messages[:2]
    assert "A person will answer" in chat.ask("MARK-meanwhile")
    model_server.reply("They say yes.")
    api.reply(run, WORDS)
    del chat.messages[:1]
    assert Chat(server, agent, chat.messages, user="bob").ask("News?") == ANSWER
    assert chat.ask("News?") == "They say yes."
    chat.ask("Thanks")
    assert model_server.requests[-1].messages[-1] == ("user", "MARK-meanwhile\n\nNews?\n\nThanks")


@pytest.mark.postgres
def test_revoking_a_key_takes_its_handoffs_out_of_the_inbox(server, api, model, model_server):
    agent = served(api, model, **HANDS_OFF)
    key = embed_key(api, agent)
    for caller in (Visitor(server, key), Chat(server, agent, user="ann"), Visitor(server, embed_key(api, agent))):
        script_question(model_server)
        caller.ask("Help")

    def statuses():
        return [api.run(run)["status"] for run in runs_of(api, agent)]

    def waiting():
        return len(api.query("{ inbox { nodes { id } } }")["nodes"])

    before = waiting()
    api.ok("revokeEmbedKey", agentId=agent["id"], id=key["id"])
    assert statuses() == ["CANCELLED", "PAUSED", "PAUSED"]
    revoke(api, agent)
    assert (statuses(), waiting()) == (["CANCELLED", "CANCELLED", "PAUSED"], before - 2)


def test_when_a_sub_agent_fails_the_model_above_is_given_them(server, api, model, model_server):
    child = publish(api, publishable(api, model, finish=FINISH, **HANDS_OFF))
    _, key = embedded(api, model, routes={"on": {"agent": child["id"], "task": "Ask staff."}}, publish=FILTER)
    visitor = Visitor(server, key)
    model_server.call("forward_request")
    script_question(model_server)
    model_server.reply("Down", status=400)
    model_server.reply("Come for A-77.")
    api.reply(api.run(visitor.ask()), WORDS)
    assert WORDS in model_server.requests[-1].messages[-1][1]
    assert visitor.turns[-1]["answer"] == "Come for A-77."


@pytest.mark.postgres
def test_an_unread_answer_waits_and_the_idle_time_begins_when_it_is_read(shared, server, api, model, model_server):
    agent, key = embedded(api, model, **HANDS_OFF)
    returning, gone = Visitor(server, key), Visitor(server, key)
    for visitor in (gone, returning):
        script_question(model_server)
        run = api.reply(api.run(visitor.ask()), WORDS)

    def slots(more=None):
        with shared.database() as database, database.writing() as session:
            row = locked_state(session, session.get_one(Conversation, run["conversationId"]))
            row.writes = row.writes | {name: row.writes["stuck"] | {"writer": by} for name, by in (more or {}).items()}
            return sorted(row.writes)

    def sweep():
        with shared.database() as database, database.writing() as session:
            forget_visitors(session)

    assert slots({"proved": "verifier:code"}) == ["proved", "stuck"]
    for _ in range(2):
        let_pass(shared, agent, days=14)
        sweep()
        assert returning.request("GET", "conversation?peek").json()["unread"] is True
    assert [turn["answer"] for turn in returning.turns] == [ANSWER]
    assert slots() == ["stuck"]
    let_pass(shared, agent, minutes=29)
    sweep()
    assert returning.request("GET", "conversation?peek").json()["unread"] is False
    let_pass(shared, agent, minutes=2)
    ended = returning.request("GET", "conversation")
    assert (ended.status_code, ended.json()["problems"][0]["message"]) == (401, "This conversation has ended.")
    let_pass(shared, agent, days=2)
    assert gone.status == 401
    sweep()
    stored = shared.dump()
    assert [text_hash(visitor.token) in stored for visitor in (gone, returning)] == [False, False]
