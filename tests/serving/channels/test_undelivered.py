"""A reply that does not arrive is shown as that, and can be sent again."""

from datetime import timedelta

import pytest
from sqlalchemy import update

from retinue.core import clock
from retinue.serving.channels.tables import Inbound, Reply
from retinue.serving.channels.traffic import forget_old_traffic
from tests.support.client import faults
from tests.support.handoffs import HANDS_OFF, script_question
from tests.support.installation import eventually
from tests.support.model_server import ANSWER
from tests.support.sharing import share
from tests.support.work import runs_of

FAILED = "{ failedChannels(first: 100) { nodes { agentId undelivered channel { state } } } }"


def in_inbox(api, agent):
    listed = api.query(FAILED)
    return [(it["channel"]["state"], it["undelivered"]) for it in listed["nodes"] if it["agentId"] == agent["id"]]


def outcome(service):
    return service.channel["recentMessages"][0]["outcome"]


def failed_reply(service):
    eventually(lambda: outcome(service) == "Undelivered.")
    (reply,) = [reply for reply in service.channel["undeliveredReplies"] if reply["state"] == "FAILED"]
    return {"agentId": service.agent["id"], "id": service.id, "inReplyTo": reply["inReplyTo"]}


def test_a_reply_that_failed_is_in_the_inbox_until_it_is_sent_again_once(api, live, service, model_server):
    agent = live()
    service.attach(api, agent).failures.append(service.refused)
    model_server.reply(f"{'a' * (service.limit - 100)}\n\n{'b' * 200}")
    assert service.ask("Hi") == "b" * 200
    reply = failed_reply(service)
    assert in_inbox(api, agent) == [("CONNECTED", 1)]
    assert f"/agents/{agent['id']}/channels" in api.http.get("/inbox").text

    api.ok("resendChannelReply", **reply)
    assert faults(api.send("resendChannelReply", **reply)) == [("NOT_FOUND", "in_reply_to")]
    assert set(service.next_reply().text) == {"a"}
    eventually(lambda: not service.channel["undeliveredReplies"])
    assert (outcome(service), in_inbox(api, agent), len(service.replies)) == ("Answered.", [], 2)


@pytest.mark.postgres
def test_a_failed_channel_is_in_the_inbox_and_its_answers_outlast_the_week(shared, server, api, live, receiver):
    agent = live()
    waiting = api.http.get("/inbox/count").json()
    receiver.attach(api, agent).failures.append(receiver.revoked)
    receiver.write("Hi")
    eventually(lambda: in_inbox(api, agent) == [("FAILED", 0)])
    assert (outcome(receiver), api.http.get("/inbox/count").json()) == ("Not delivered yet.", waiting + 1)

    assert api.query("{ failedChannels { totalCount } }")["totalCount"] == len(api.query(FAILED)["nodes"])

    outsider = server.user("editor")
    assert in_inbox(outsider, agent) == [("FAILED", 0)]
    share(api, agent)
    assert (in_inbox(outsider, agent), agent["id"] in outsider.http.get("/inbox").text) == ([], False)
    outsider.close()

    with shared.database() as database, database.writing() as session:
        for table in (Inbound, Reply):
            own = update(table).filter_by(endpoint_key=receiver.hook.rpartition("/")[2])
            session.run(own.values(created_at=clock.now() - timedelta(days=8)))
        forget_old_traffic(session)
    reply = failed_reply(receiver)
    receiver.act("RECONNECT")
    assert in_inbox(api, agent) == [("CONNECTED", 1)]
    api.ok("resendChannelReply", **reply)
    assert receiver.next_reply().text == ANSWER


def test_a_discarded_reply_leaves_the_inbox_and_its_message_stays_undelivered(api, live, receiver):
    agent = live()
    receiver.attach(api, agent).failures.append(receiver.refused)
    receiver.write("Hi")
    api.ok("discardChannelReply", **failed_reply(receiver))
    assert (outcome(receiver), in_inbox(api, agent), receiver.replies) == ("Undelivered.", [], [])


def test_an_answer_replaces_a_failed_notice_and_a_removed_channel_leaves_no_handoff(api, live, receiver, model_server):
    agent = live(**HANDS_OFF)
    receiver.attach(api, agent).failures.append(receiver.refused)
    script_question(model_server)
    receiver.write("Help")
    eventually(lambda: in_inbox(api, agent))
    api.reply(api.run(runs_of(api, agent)[0]), "Yes")
    assert (receiver.next_reply().text, outcome(receiver), in_inbox(api, agent)) == (ANSWER, "Answered.", [])

    script_question(model_server)
    receiver.ask("More help")
    receiver.act("REMOVE")
    assert sorted(run["status"] for run in runs_of(api, agent)) == ["CANCELLED", "SUCCEEDED"]
