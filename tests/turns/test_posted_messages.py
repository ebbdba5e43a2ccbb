"""A message that belongs to no run is part of its conversation everywhere."""

import csv
import io

import pytest

from retinue.conversations.content import Author, AuthorKind, Content
from retinue.conversations.messages import post_message
from retinue.core.actor import Entry, Permission, entering
from retinue.core.problems import Refused
from tests.support.installation import eventually, unique
from tests.support.log import breaks, restoring, sql, sweep_after
from tests.support.model_server import ANSWER
from tests.support.visitors import Visitor, embedded

pytestmark = pytest.mark.own_catalog

STAFF = Author(AuthorKind.STAFF, "user_1", "MARK-name")
PERSON = Author(AuthorKind.PERSON, "visitor_1", "A visitor")


@pytest.fixture(scope="module")
def database(shared):
    with shared.database() as database:
        yield database


def post(database, conversation_id, text, author=STAFF):
    with database.writing() as session:
        return post_message(session, conversation_id, author, Content.of(text))


def conversation_of(api, turn):
    return api.run(turn, "conversationId")["conversationId"]


@pytest.mark.postgres
def test_it_is_in_each_transcript_the_history_the_export_and_the_chain(server, api, model, model_server, database):
    agent, key = embedded(api, model)
    visitor = Visitor(server, key)
    gate = model_server.hold()
    turn = visitor.say("First")
    conversation = conversation_of(api, turn)
    eventually(lambda: model_server.requests)
    post(database, conversation, "One **moment**")
    gate.set()
    visitor.settled(turn)
    post(database, conversation, "Thanks", PERSON)
    visitor.ask("Second")

    messages = api.run(turn, "messages { author { kind } text runId }")["messages"]
    assert [(each["author"]["kind"], each["text"], each["runId"]) for each in messages] == [
        ("PERSON", "First", turn["id"]),
        ("STAFF", "One **moment**", None),
        ("AGENT", ANSWER, turn["id"]),
        ("PERSON", "Thanks", None),
    ]
    shown = model_server.requests[-1].text
    places = [shown.index(words) for words in ("First", "on our team wrote", "moment", ANSWER, "Thanks", "Second")]
    assert places == sorted(places)
    first = visitor.turns[0]
    assert [each["text"] for each in first["posted_meanwhile"] + first["posted_afterwards"]] == [
        "One **moment**",
        "Thanks",
    ]
    assert "MARK-name" not in visitor.seen + shown
    pane = api.http.get(f"/agents/{agent['id']}/chat?conversation={conversation}").text
    assert ("<strong>moment</strong>" in pane, "MARK-name" in pane) == (True, True)
    export = api.http.get(f"/agents/{agent['id']}/activity.csv").text
    rows = list(csv.DictReader(io.StringIO(export)))
    assert [row["other_messages"] for row in rows] == ["", "MARK-name: One **moment**\n\nA visitor: Thanks"]
    assert breaks(database) == []


def test_after_a_failed_turn_the_model_is_shown_it_with_what_it_answers(api, agent, model_server, database):
    model_server.reply("Down", status=400)
    run = api.ask(agent, message="Unanswered")
    post(database, conversation_of(api, run), "Here is your answer")
    api.ask(agent, conversationId=conversation_of(api, run))
    assert [role for role, _ in model_server.requests[-1].messages if role != "system"] == ["user", "assistant", "user"]
    assert "Unanswered" in model_server.requests[-1].text


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        ("UPDATE posted_messages SET text = 'No' WHERE id = :id", "edited"),
        ("UPDATE posted_messages SET author_kind = 'person' WHERE id = :id", "edited"),
        ("DELETE FROM posted_messages WHERE id = :id", "cut"),
    ],
)
def test_the_log_tells_if_it_was_changed(api, agent, database, change, kind):
    conversation = conversation_of(api, api.ask(agent))
    message = post(database, conversation, "Yes")
    with restoring(database):
        sql(database, change, id=message.id)
        assert (f"conversation {conversation}", kind) in breaks(database)


def test_it_goes_with_its_conversation_and_the_log_still_verifies(server, api, model, database):
    _, key = embedded(api, model, publish={"retentionDays": 2})
    text = unique("Posted")
    post(database, conversation_of(api, Visitor(server, key).ask()), text)
    sweep_after(database, 1)
    assert text in sql(database, "SELECT text FROM posted_messages")
    sweep_after(database, 3)
    assert (text in sql(database, "SELECT text FROM posted_messages"), breaks(database)) == (False, [])


def test_a_blank_one_and_one_for_no_conversation_are_refused(api, agent, database):
    with pytest.raises(Refused, match="blank"):
        post(database, conversation_of(api, api.ask(agent)), " ")
    with pytest.raises(Refused, match="no conversation"):
        post(database, "conv_none", "Hello")


@pytest.mark.parametrize("entry", Entry)
def test_whoever_comes_through_an_entry_may_run_and_may_change_nothing(entry):
    actor = entering(entry, "caller", "A caller")
    assert (actor.role, actor.permissions) == (None, {Permission.READ, Permission.RUN})
    with pytest.raises(Refused, match="no user began may not change"):
        actor.require(Permission.EDIT)
