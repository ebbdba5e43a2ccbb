"""Staff write with a person in a channel."""

from tests.serving.test_takeover import seen, texts
from tests.support.handoffs import HANDS_OFF, script_question
from tests.support.installation import eventually
from tests.support.model_server import ANSWER
from tests.support.work import runs_of


def test_staff_get_what_was_queued_and_their_words_go_through_the_outbox(api, live, service, model_server):
    agent = live(**HANDS_OFF)
    service.attach(api, agent)
    script_question(model_server)
    assert "Please wait" in service.ask("My kettle leaks")
    service.write("Hello?")
    waiting = api.query("{ inbox(first: 200) { nodes { id agentId } } }")["nodes"]
    (pause,) = [each["id"] for each in waiting if each["agentId"] == agent["id"]]
    api.ok("takeOver", id=pause)
    api.ok("writeAsStaff", id=pause, message="Where?")
    assert service.next_reply().text == "A person on our team wrote:\n\nWhere?"
    service.write("At the lid")
    eventually(lambda: texts(seen(api, pause)["messages"]) == ["Hello?", "Where?", "At the lid"])
    api.ok("answerPause", id=pause)
    assert service.next_reply().text == ANSWER
    assert len(runs_of(api, agent)) == 1
