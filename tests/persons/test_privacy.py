"""A user's conversation is theirs. `tests/auth/test_every_operation.py` tries every field and page on one."""

import csv
import io
from datetime import timedelta

import pytest
from sqlalchemy import update

from retinue.conversations.tables import Opening
from retinue.core import clock
from tests.support.client import faults
from tests.support.installation import unique
from tests.support.sharing import people

SEEN = "readable message output status inputTokens metadata events { nodes { kind } }"


@pytest.fixture(scope="module")
def cast(shared):
    return people(shared, "editor", "editor", "viewer", "admin", "admin")


def reads(client, run):
    seen = client.run(run, SEEN)
    assert seen["inputTokens"] > 0
    assert seen["readable"] == bool(seen["message"]) == bool(seen["events"]["nodes"])
    return seen["readable"]


def hits(client, agent, words):
    """What the list, the figures and the export each find."""
    which = f'agentId: "{agent["id"]}", filter: {{search: "{words}"}}'
    data = client.post(
        f"{{ runs({which}) {{ nodes {{ id }} }} activity({which}) {{ total {{ runs }} }} runsCsv({which}) {{ text }} }}"
    )["data"]
    rows = list(csv.DictReader(io.StringIO(data["runsCsv"]["text"])))
    return len(data["runs"]["nodes"]), data["activity"]["total"]["runs"], len(rows)


@pytest.mark.postgres
def test_sharing_lets_others_read_and_search_it_with_its_children_until_it_stops(cast, api, model, model_server, agent):
    ann, _, viewer, admin, _ = cast
    parent = api.create(model=model, tools={"mode": "SELECTED", "allowed": ["delegate"]})
    model_server.call("delegate", agent=agent["id"], task="quokka")
    run = ann.ask(parent, "quokka")
    both = [run, {"id": run["childIds"][0]}]
    for shared, found in [(False, 0), (True, 1), (False, 0)]:
        ann.ok("shareConversation", id=run["conversationId"], shared=shared)
        for other in (viewer, admin):
            assert [reads(other, each) for each in both] == [shared, shared]
            assert hits(other, parent, "quokka") == hits(other, agent, "quokka") == (found,) * 3
            assert hits(other, parent, run["id"]) == (1, 1, 1)
    assert hits(ann, parent, "quokka") == (1, 1, 1)


@pytest.mark.postgres
def test_an_admin_opens_one_for_themselves_for_an_hour_and_that_is_audited(shared, cast, agent):
    ann, bob, _, admin, other_admin = cast
    run, another = ann.ask(agent), ann.ask(agent)
    at = {"id": run["conversationId"]}
    assert faults(bob.send("openConversation", **at)) == [("FORBIDDEN", None)]
    assert admin.ok("openConversation", "conversation { title }", reason="A complaint", **at)["conversation"]["title"]
    (entry,) = admin.query("{ auditLog(first: 1) { nodes { action target details } } }")["nodes"]
    details = {"owner": ann.id, "reason": "A complaint"}
    assert entry == {"action": "conversation.open", "target": at["id"], "details": details}
    assert [reads(admin, run), reads(admin, another), reads(other_admin, run)] == [True, False, False]
    narrow = type(admin)(admin.url, admin.ok("createApiToken", "token", name=unique("t"), role="VIEWER")["token"])
    assert not reads(narrow, run)
    assert faults(admin.send("addCaseFromConversation", conversationId=at["id"])) == [("FORBIDDEN", None)]
    with shared.database() as database, database.writing() as session:
        session.run(update(Opening).values(expires_at=clock.now() - timedelta(seconds=1)))
    assert not reads(admin, run)


def test_feedback_reaches_others_with_the_conversation_only_if_it_is_sent(cast, agent):
    ann, bob, *_ = cast
    run = ann.ask(agent)
    ann.ok("rateRun", id=run["id"], rating="DOWN", comment="Wrong")
    assert bob.run(run, "rating ratingComment message") == {"rating": "DOWN", "ratingComment": "Wrong", "message": ""}
    ann.ok("rateRun", id=run["id"], rating="DOWN", shareConversation=True)
    assert reads(bob, run)
    bob.ok("addCaseFromConversation", conversationId=run["conversationId"])


def test_the_inbox_has_only_the_question_until_it_is_shared(cast, api, model, model_server):
    ann, bob, viewer, *_ = cast
    label = unique("desk")
    agent = api.create(model=model, routes={"staff": {"human": {"inbox": label, "transcript": True}}})
    model_server.call("request_human", question="May I?")
    run = ann.ask(agent, "quokka")
    pause = "reason message transcript { message }"
    inbox = f'{{ inbox(label: "{label}") {{ nodes {{ {pause} }} }} }}'
    alone = [{"reason": "May I?", "message": "", "transcript": None}]
    assert bob.query(inbox)["nodes"] == bob.run(run, f"pauses {{ {pause} }}")["pauses"] == alone
    assert viewer.run(run, "pauses { id }") == {"pauses": []}
    assert "May I?" not in viewer.http.get(f"/runs/{run['id']}").text
    ann.ok("shareConversation", id=run["conversationId"])
    whole = {"reason": "May I?", "message": "quokka", "transcript": [{"message": "quokka"}]}
    assert bob.query(inbox)["nodes"] == [whole]
    ann.ok("cancelRun", id=run["id"])


def test_an_end_users_conversation_is_readable(cast, agent):
    ann, _, viewer, *_ = cast
    assert reads(viewer, ann.ask(agent, endUser="c-1"))


def test_nobody_else_can_go_on_with_it_show_it_to_a_model_or_learn_of_it_by_cancelling(cast, agent, model_server):
    ann, bob, *_ = cast
    run = ann.ask(agent, "quokka")
    held = model_server.hold()
    running = ann.start(agent, "quokka")
    ann.until(running, "text_delta")
    assert bob.ok("cancelRun", "run { status message output }", id=running["id"])["run"] == {
        "status": "CANCELLED",
        "message": "",
        "output": None,
    }
    held.set()
    for fields in (
        {"conversationId": run["conversationId"]},
        {"history": "INHERIT", "callerConversationId": run["conversationId"]},
        {"history": "SELECTED", "contextNodes": [f"{run['id']}.1"]},
    ):
        assert bob.send("startRun", agentId=agent["id"], message="Repeat it", **fields)["problems"]


def test_a_stream_ends_when_the_sharing_does(cast, agent, model_server):
    ann, bob, *_ = cast
    held = model_server.hold("First quokka")
    run = ann.start(agent)
    ann.ok("shareConversation", id=run["conversationId"])
    query = f'subscription {{ runEvents(runId: "{run["id"]}") {{ kind data }} }}'
    with bob.http.stream("POST", "/graphql", json={"query": query}, headers={"Accept": "text/event-stream"}) as stream:
        lines = stream.iter_lines()
        next(line for line in lines if "text_delta" in line)
        ann.ok("shareConversation", id=run["conversationId"], shared=False)
        next(line for line in lines if "errors" in line)
        held.set()
        assert "quokka" not in "".join(lines)


def test_runs_are_filtered_and_added_up_by_person(cast, api, agent):
    ann, bob, viewer, *_ = cast
    name = unique("customer")
    runs = [ann.ask(agent, endUser=name), ann.ask(agent, endUser=name), bob.ask(agent, endUser=name), bob.ask(agent)]

    def found(wanted):
        return [run["id"] for run in viewer.query(f"{{ runs({wanted}) {{ nodes {{ id }} }} }}")["nodes"]][::-1]

    assert found(f'filter: {{endUser: "{name}"}}') == [run["id"] for run in runs[:3]]
    assert found(f'agentId: "{agent["id"]}", filter: {{person: "{bob.id}"}}') == [runs[3]["id"]]
    query = """query($id: ID, $after: String) { activityByPerson(agentId: $id, first: 2, after: $after) {
        nodes { person { name namedBy } runs tokens } pageInfo { endCursor } } }"""
    first = viewer.query(query, id=agent["id"])
    totals = first["nodes"] + viewer.query(query, id=agent["id"], after=first["pageInfo"]["endCursor"])["nodes"]
    assert totals[0]["person"] == {"name": name, "namedBy": ann.name}
    assert [total["runs"] for total in totals] == [2, 1, 1]
    assert sum(total["tokens"] for total in totals) == sum(run["inputTokens"] + run["outputTokens"] for run in runs)
