"""Staff take a handoff over, write with its person, and hand it back."""

import json
from datetime import timedelta

import pytest
from sqlalchemy import update

from retinue.core import clock
from retinue.runtime.tables import Pause
from tests.support.client import faults
from tests.support.handoffs import HANDS_OFF, script_question
from tests.support.installation import eventually
from tests.support.machines import elsewhere
from tests.support.members import offered
from tests.support.model_server import ANSWER
from tests.support.sharing import share
from tests.support.visitors import Visitor, embedded

VIEW = "holder isYours messages { text author { kind } } pause { open agentName canBeTakenOver holder }"


def handed_off(server, model, model_server, **changes):
    """Return the agent, a visitor, their turn that waits, and the id of its handoff."""
    agent, key = embedded(server.api, model, **HANDS_OFF, **changes)
    visitor = Visitor(server, key)
    script_question(model_server)
    turn = visitor.ask("My kettle leaks")
    return agent, visitor, turn, turn["waiting"]["id"]


def seen(client, pause_id):
    return client.query(f"query($id: ID!) {{ takeover(id: $id) {{ {VIEW} }} }}", id=pause_id)


def texts(messages):
    return [message["text"] for message in messages]


def tell(visitor, turn, message):
    return visitor.post(f"turns/{turn['id']}/messages", message=message)


def make_past(installation, pause_id, column):
    with installation.database() as database, database.writing() as session:
        session.run(update(Pause).filter_by(id=pause_id).values({column: clock.now() - timedelta(seconds=1)}))


@pytest.mark.postgres
@pytest.mark.needs_postgres
def test_a_takeover_across_two_servers(installation, model_server):
    first = installation.serve()
    second = installation.serve(env=elsewhere(installation), options=["--no-runs"])
    agent, visitor, turn, pause = handed_off(first, first.api.add_provider(model_server), model_server)
    responder = second.user("responder")
    asked = len(model_server.requests)
    with visitor.events(turn) as events:
        turns = (data for name, data in events if name == "turn")
        assert not next(turns)["taken_over"]
        responder.ok("takeOver", id=pause)
        assert next(turns)["taken_over"]
        responder.ok("writeAsStaff", id=pause, message="Where does it leak?")
        assert texts(next(turns)["posted_meanwhile"]) == ["Where does it leak?"]
        assert tell(visitor, turn, "At the lid").status_code == 201
        assert texts(next(turns)["posted_meanwhile"]) == ["Where does it leak?", "At the lid"]
        view = seen(responder, pause)
        assert (texts(view["messages"]), view["isYours"]) == (["Where does it leak?", "At the lid"], True)
        assert (view["pause"]["agentName"], len(model_server.requests)) == (agent["name"], asked)
        responder.ok("answerPause", id=pause, answer="Send a lid")
        assert next(turns)["answer"] == ANSWER
    told = model_server.requests[-1].messages[-1][1]
    assert all(words in told for words in ("Where does it leak?", "At the lid", "Send a lid"))
    assert view["holder"] not in visitor.seen
    assert tell(visitor, turn, "Hello?").status_code == 409
    visitor.ask("Thanks")
    assert "At the lid" in json.dumps(model_server.requests[-1].messages)
    responder.close()


def test_one_responder_holds_it_until_they_leave_vanish_or_lose_access(shared, server, api, model, model_server):
    agent, visitor, turn, pause = handed_off(server, model, model_server)
    assert tell(visitor, turn, "Too early").status_code == 409
    one, other = server.user("responder"), server.user("responder")
    assert faults(one.send("writeAsStaff", id=pause, message="Hi")) == [("CONFLICT", "id")]
    one.ok("takeOver", id=pause)
    one.ok("takeOver", id=pause)
    one.ok("writeAsStaff", id=pause, message="Hello")
    for field, more in (("takeOver", {}), ("writeAsStaff", {"message": "Hi"}), ("answerPause", {"answer": "No"})):
        assert faults(other.send(field, id=pause, **more)) == [("CONFLICT", "id")]
    assert seen(other, pause)["messages"] == []

    one.ok("leaveTakeover", id=pause)
    other.ok("takeOver", id=pause)
    assert texts(seen(other, pause)["messages"]) == ["Hello"]

    make_past(shared, pause, "held_until")
    one.ok("takeOver", id=pause)
    assert faults(other.send("writeAsStaff", id=pause, message="Back")) == [("CONFLICT", "id")]

    share(api, agent)
    assert faults(one.send("writeAsStaff", id=pause, message="Still")) == [("NOT_FOUND", "id")]
    api.ok("takeOver", id=pause)

    visitor.post(f"turns/{turn['id']}/cancel")
    assert faults(api.send("writeAsStaff", id=pause, message="Gone?")) == [("CONFLICT", "id")]
    assert "The conversation was stopped." in api.http.get(f"/inbox/{pause}/takeover").text
    one.close()
    other.close()


def test_the_visitors_messages_are_limited_and_vouch_for_nothing(server, api, model, model_server):
    publish = {"rateLimits": {"visitor": {"max": 2}}, "outputFilter": {"patterns": {"order": r"A-\d+"}}}
    _, visitor, turn, pause = handed_off(server, model, model_server, publish=publish)
    api.ok("takeOver", id=pause)
    api.ok("writeAsStaff", id=pause, message="Your order is A-1")
    statuses = [tell(visitor, turn, text).status_code for text in (" ", "x" * 8_001, "No, A-2", "Once more")]
    assert statuses == [400, 413, 201, 429]
    model_server.reply("A-2 is refunded")
    api.ok("answerPause", id=pause)
    assert "A-2" not in visitor.settled(turn)["answer"]


def test_a_takeover_that_goes_quiet_is_handed_back(shared, server, api, model, model_server):
    _, visitor, _, pause = handed_off(server, model, model_server)
    api.ok("takeOver", id=pause)
    api.ok("writeAsStaff", id=pause, message="Are you there?")
    make_past(shared, pause, "expires_at")
    eventually(lambda: visitor.turns[0]["answer"] == ANSWER)


def test_a_caller_who_can_only_get_answers_is_not_taken_over(api, model, model_server):
    script_question(model_server)
    run = api.ask(api.create(model=model, **HANDS_OFF), endUser="Kim")
    pause = run["pauses"][0]["id"]
    assert not seen(api, pause)["pause"]["canBeTakenOver"]
    assert faults(api.send("takeOver", id=pause)) == [("INVALID", "id")]
    api.reply(run, "Yes")


def test_the_holder_of_a_members_handoff_sees_only_what_is_written_from_then_on(server, api, model, model_server):
    member, stranger, responder = (server.user(role) for role in ("member", "member", "responder"))
    routes = {"staff": HANDS_OFF["routes"]["staff"] | {"human": {"transcript": True}}}
    agent = offered(api, model, member.query("{ me { id } }")["id"], **HANDS_OFF | {"routes": routes})
    script_question(model_server)
    run = member.ok("startRun", "run { id pauses { id } }", agentId=agent["id"], message="MARK", wait=True)["run"]
    pause = run["pauses"][0]["id"]
    assert faults(member.send("writeToStaff", id=run["id"], message="Too early")) == [("CONFLICT", "id")]
    responder.ok("takeOver", id=pause)
    assert faults(stranger.send("writeToStaff", id=run["id"], message="Me too")) == [("NOT_FOUND", "id")]
    fields = "run { messages { text } pauses { holder takenAt } }"
    own = member.ok("writeToStaff", fields, id=run["id"], message="About my leave")["run"]
    assert (texts(own["messages"]), own["pauses"][0]["holder"]) == (["MARK", "About my leave"], None)
    page = responder.http.get(f"/inbox/{pause}/takeover").text
    assert ("About my leave" in page, "MARK" in page) == (True, False)
    responder.ok("answerPause", id=pause, answer="Granted")
    for client in (member, stranger, responder):
        client.close()


def test_a_case_that_is_made_from_a_takeover_replies_with_what_staff_wrote(server, api, model, model_server):
    agent, _, _, pause = handed_off(server, model, model_server)
    api.ok("takeOver", id=pause)
    api.ok("writeAsStaff", id=pause, message="We will send a lid.")
    run = api.ok("answerPause", "run { conversationId }", id=pause, wait=True)["run"]
    api.ok("addCaseFromConversation", conversationId=run["conversationId"])
    suite = api.query(f'{{ suite(agentId: "{agent["id"]}") {{ document }} }}')["document"]
    assert suite["cases"][0]["steps"][0]["answers"] == [{"reply": "We will send a lid."}]
