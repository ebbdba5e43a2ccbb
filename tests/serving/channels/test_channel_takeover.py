"""Staff write with a person in a channel."""

from tests.serving.test_takeover import seen, texts
from tests.support.handoffs import HANDS_OFF, handoff_of, script_question
from tests.support.installation import eventually
from tests.support.model_server import ANSWER
from tests.support.work import runs_of


def test_staff_get_what_was_queued_and_their_words_go_through_the_outbox(api, live, service, model_server):
    agent = live(**HANDS_OFF)
    service.attach(api, agent)
    script_question(model_server)
    assert "Please wait" in service.ask("My kettle leaks")
    service.write("Hello?")
    pause = handoff_of(api, agent)
    api.ok("takeOver", id=pause)
    api.ok("writeAsStaff", id=pause, message="Where?")
    assert service.next_reply().text == "A person on our team wrote:\n\nWhere?"
    service.write("At the lid")
    eventually(lambda: texts(seen(api, pause)["messages"]) == ["Hello?", "Where?", "At the lid"])
    api.ok("answerPause", id=pause)
    assert service.next_reply().text == ANSWER
    assert len(runs_of(api, agent)) == 1


def test_another_persons_message_in_the_room_waits_for_a_turn_of_its_own(api, live, receiver, model_server):
    agent = live(**HANDS_OFF)
    receiver.attach(api, agent)
    receiver.write("Too early", room="r", mention=True)
    receiver.change(rooms=[{"id": "r"}])
    script_question(model_server)
    receiver.ask("My kettle leaks", room="r", mention=True)
    pause = handoff_of(api, agent)
    api.ok("takeOver", id=pause)
    receiver.write("Refund it to me", room="r", mention=True, person="2")
    assert seen(api, pause)["messages"] == []
    api.ok("answerPause", id=pause, answer="Send a lid")
    assert [receiver.next_reply().text for _ in range(2)] == [ANSWER, ANSWER]
