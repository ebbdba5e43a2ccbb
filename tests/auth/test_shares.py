import json

import pytest
from sqlalchemy import event

from retinue.agents import heads
from retinue.auth.groups import set_groups_of
from retinue.auth.tokens import create_token
from retinue.core.actor import Entry, entering
from retinue.core.db.paging import Window
from retinue.wiring import operator
from tests.support import work
from tests.support.client import Client, faults, results
from tests.support.documents import apply, done, plan
from tests.support.installation import unique
from tests.support.memory import add_entry
from tests.support.publishing import FINISH, at, publish, publishable, review
from tests.support.sharing import people, share, try_share


@pytest.fixture(scope="module")
def cast(shared):
    return people(shared, "editor", "editor", "viewer", "responder")


@pytest.fixture
def editor(cast):
    return cast[0]


def paused(api, model, model_server, **fields):
    """An agent whose run waits in the Inbox, under its own id as the label."""
    name = unique("desk")
    agent = api.create(name, model=model, routes={"staff": {"human": {"inbox": name}}}, **fields)
    model_server.call("request_human", question="Anyone?")
    return agent, api.ask(agent, endUser="a-customer")


def abilities(person, agent):
    inbox = person.post("query($label: String) { inbox(label: $label) { totalCount } }", label=agent["id"])["data"]
    seen = person.post("query($id: ID!) { agent(id: $id) { writable } }", id=agent["id"])["data"]["agent"]
    writes = not person.send("discardDraft", id=agent["id"])["problems"]
    assert writes == bool(seen and seen["writable"])
    held = {"respond": inbox and inbox["inbox"]["totalCount"], "read": seen, "write": writes}
    return " ".join(name for name, has in held.items() if has)


@pytest.mark.postgres
def test_someone_may_do_what_their_role_their_token_and_their_shares_all_allow(shared, api, model, model_server, cast):
    (agent, _), (editor, _, viewer, responder) = paused(api, model, model_server), cast
    group = api.ok("createGroup", "group { id name }", name=unique("team"))["group"]
    everything = "respond read write"

    def table():
        return [abilities(person, agent) for person in (editor, viewer, responder)]

    assert table() == [everything, "read", "respond"]
    for level, expected in [
        (None, ["", "", ""]),
        ("respond", ["respond", "", "respond"]),
        ("read", ["read", "read", ""]),
        ("write", [everything, "read", "respond"]),
    ]:
        share(api, agent, *((person, level) for person in cast if level))
        assert (table(), abilities(api, agent)) == (expected, everything)

    with shared.database() as database:
        with database.writing() as session:
            narrow = Client(api.url, create_token(session, editor.actor, "narrow", "viewer")[1])
            admins = Client(api.url, create_token(session, operator(session), "narrow", "editor")[1])
            set_groups_of(session, editor.id, [group["name"]])
        assert (abilities(narrow, agent), abilities(admins, agent)) == ("read", everything)

        share(api, agent, (editor, "respond"), (group["id"], "read"))
        assert abilities(editor, agent) == "respond read"
        with database.reading() as session:
            assert heads.find_agent(session, entering(Entry.HEARTBEAT, "", ""), agent["id"]).restricted
    api.ok("deleteGroup", id=group["id"], expectedRevision=1)
    assert abilities(editor, agent) == "respond"
    share(api, agent, restricted=False)
    assert table() == [everything, "read", "respond"]


def test_whoever_may_change_an_agent_shares_it_without_shutting_themselves_out(api, agent, cast):
    editor, other, *_ = cast
    assert editor.query("query($s: String!) { grantees(search: $s) { kind id } }", s=other.name.upper()) == [
        {"kind": "USER", "id": other.id}
    ]
    assert faults(try_share(editor, agent, (other, "write"))) == [("INVALID", "shares")]
    assert faults(try_share(editor, agent, ("nobody", "read"))) == [("NOT_FOUND", "shares[0].grantee_id")]
    assert faults(try_share(editor, agent, (editor, "read"), (editor, "write"))) == [
        ("INVALID", "shares[1].grantee_id")
    ]
    assert faults(try_share(api, api.query("{ defaultAgent { id } }"))) == [("IN_USE", "restricted")]

    share(editor, agent, (editor, "write"), (other, "read"))
    (entry,) = api.query("{ auditLog(first: 1) { nodes { action target details } } }")["nodes"]
    given = [f"user {editor.name}: write", f"user {other.name}: read"]
    assert entry == {
        "action": "agent.share",
        "target": agent["id"],
        "details": {"restricted": True, "given": given, "taken": []},
    }
    assert faults(try_share(editor, agent, restricted=False, revision=1)) == [("CONFLICT", "expected_revision")]
    assert faults(api.send("setDefaultAgent", **at(agent))) == [("INVALID", None)]
    assert api.agent(agent["id"])["revision"] == 1


def test_a_copy_is_as_restricted_and_a_deleted_agent_leaves_nothing_in_the_open(api, agent, cast):
    editor, other, *_ = cast
    share(api, agent, (editor, "write"))
    run, entry = editor.ask(agent), add_entry(editor, f"agent:{agent['id']}", "Kept")
    copy = editor.ok("duplicateAgent", "agent { id writable restricted }", id=agent["id"])["agent"]
    assert (copy["writable"], copy["restricted"], other.agent(copy["id"])) == (True, True, None)

    editor.ok("deleteAgent", **at(agent))
    query = f'{{ run(id: "{run["id"]}") {{ id }} memoryEntry(id: "{entry["id"]}") {{ text }} }}'
    assert editor.post(query)["data"] == {"run": {"id": run["id"]}, "memoryEntry": {"text": "Kept"}}
    assert (other.run(run, "id"), "Kept" in str(other.post(query))) == (None, False)
    namesake = other.ok("createAgent", "agent { restricted }", id=agent["id"], name="Namesake")["agent"]
    assert namesake == {"restricted": False}


def test_a_run_reaches_only_the_agents_that_its_user_may_run(api, agent, model, model_server, editor):
    hidden = publish(api, publishable(api, model, finish=FINISH))
    desk = api.create(model=model, routes={"on": {"agent": hidden["id"], "task": "Go on."}})
    agent = api.update(agent, permissions={"assignTasks": True})
    asked = {"agent": hidden["id"], "task": "Do it."}

    def tried():
        calls = [("list_agents", {"search": hidden["id"]}), ("delegate", asked), ("assign_task", asked)]
        model_server.reply("", calls=calls)
        run = editor.ask(agent)
        listed, *refusals = results(run)
        assert run["childIds"] == []
        return len(json.loads(listed)["agents"]), refusals

    share(api, hidden)
    listed, refusals = tried()
    assert (listed, ["There is no agent" in text for text in refusals]) == (0, [True, True])
    missing = [("MISSING_REFERENCE", "routes.on.agent")]
    assert faults(editor.agent(desk["id"])["readiness"]["blockers"]) == missing
    assert faults(editor.send("startRun", agentId=desk["id"], message="Hi")) == [("NOT_READY", "routes.on.agent")]

    share(api, hidden, (editor, "read"))
    listed, refusals = tried()
    assert (listed, ["only to read" in text for text in refusals]) == (1, [True, True])
    model_server.call("forward_request")
    assert editor.ask(desk)["childIds"] == []


@pytest.mark.postgres
def test_a_run_with_no_user_reaches_a_restricted_agent_only_if_all_who_could_steer_it_may(
    api, agent, model, model_server, cast
):
    hidden, (insider, outsider, *_) = publish(api, publishable(api, model, finish=FINISH)), cast
    share(api, hidden, (insider, "write"), (outsider, "read"))
    agent = api.update(agent, permissions={"assignTasks": True}, tools={"agents": [hidden["id"]]})
    asked = {"agent": hidden["id"], "task": "Do it."}

    def ran(caller):
        task = work.task_when(api, work.assign(api, caller), "SUCCEEDED")
        return api.run({"id": task["runId"]})

    def reached(*tools):
        model_server.reply("", calls=[("list_agents", {"search": hidden["id"]}), *((tool, asked) for tool in tools)])
        listed, *answers = results(ran(agent))
        return [bool(json.loads(listed)["agents"]), *("There is no agent" not in answer for answer in answers)]

    assert reached("delegate", "assign_task") == [False] * 3
    share(api, agent, (insider, "write"), (outsider, "write"))
    assert reached("delegate") == [False] * 2
    share(api, agent, (insider, "write"), (outsider, "read"))
    assert reached("delegate") == [True] * 2

    desk = publishable(api, model, routes={"on": {"agent": hidden["id"], "task": "Go on."}})
    model_server.call("forward_request")
    assert ran(desk)["childIds"] == []
    publish(api, desk)
    model_server.call("forward_request")
    assert ran(desk)["childIds"]


def test_what_was_said_to_a_hidden_agent_cannot_be_carried_to_another(api, agent, model, editor):
    other = api.create(model=model)
    first = editor.ask(agent, "A confidence")
    conversation = editor.ask(other, conversationId=first["conversationId"])["conversationId"]
    share(api, agent)

    assert conversation not in str(editor.query("{ conversations { nodes { id } } }"))
    node = first["events"]["nodes"][0]["id"]
    for path, fields in {
        "conversation_id": {"conversationId": conversation},
        "caller_conversation_id": {"history": "INHERIT", "callerConversationId": conversation},
        "context_nodes[0]": {"history": "SELECTED", "contextNodes": [node]},
    }.items():
        assert faults(editor.send("startRun", agentId=other["id"], message="Hi", **fields)) == [("NOT_FOUND", path)]


def test_a_publish_may_not_break_a_hidden_caller_and_does_not_name_it(api, model, editor):
    below = publish(api, publishable(api, model, finish=FINISH))
    caller = publish(api, publishable(api, model, routes={"on": {"agent": below["id"], "task": "Go on."}}))
    share(api, caller)
    assert editor.try_update(below, resetFields=["finish.schema"])["problems"] == []
    found = review(editor, below)
    assert (found["passes"], "not shared with you" in str(found), caller["id"] in str(found)) == (False, True, False)


def test_files_neither_adopt_nor_forget_an_agent_that_their_user_may_not_change(api, agent, editor):
    applied, ours, theirs = {"id": unique("applied")}, unique("set"), unique("set")
    texts = [json.dumps({"id": it["id"], "name": it.get("name", "Applied")}) for it in (applied, agent)]
    other = json.dumps({"id": unique("other"), "name": "Other"})
    done(apply(api, texts[0], fileSet=ours))
    share(api, applied)
    share(api, agent, (editor, "read"))

    assert applied["id"] not in str(done(apply(editor, other, fileSet=ours, prune=True)))
    assert done(apply(api, other, fileSet=ours, prune=True)) == [f"DELETE Agent {applied['id']} id"]
    assert done(apply(editor, texts[1], fileSet=theirs)) == []
    assert done(plan(api, other, fileSet=theirs, prune=True)) == []


def test_an_import_takes_another_id_than_a_hidden_agent_has(api, agent, editor):
    share(api, agent)
    files = [{"path": "one.md", "text": f"---\nname: {agent['id']}\ndescription: Imported\n---\nHelp."}]
    editor.ok("importFiles", files=files)
    assert editor.agent(f"{agent['id']}-2", "description") == {"description": "Imported"}


def test_taking_a_share_away_ends_a_subscription_that_has_nothing_to_say(api, model, model_server, editor):
    agent, run = paused(api, model, model_server)
    share(api, agent, (editor, "read"))
    body = {"query": f'subscription {{ runEvents(runId: "{run["id"]}") {{ kind }} }}'}
    with (
        editor.http.stream("POST", "/graphql", json=body, headers={"Accept": "text/event-stream"}) as events,
        editor.http.stream("GET", f"/runs/{run['id']}/stream") as page,
    ):
        lines, turns = events.iter_lines(), page.iter_lines()
        assert any('"paused"' in line for line in lines)
        assert any("Anyone?" in line for line in turns)
        assert any(line == "event: doing" for line in turns)
        share(api, agent)
        assert "NOT_FOUND" in "".join(lines)
        assert "event:" not in "".join(turns)


def test_a_subscription_ends_once_its_users_role_may_not_read(shared, api, model, model_server):
    (_, run), (viewer,) = paused(api, model, model_server), people(shared, "viewer")
    body = {"query": f'subscription {{ runEvents(runId: "{run["id"]}") {{ kind }} }}'}
    with viewer.http.stream("POST", "/graphql", json=body, headers={"Accept": "text/event-stream"}) as events:
        lines = events.iter_lines()
        assert any('"paused"' in line for line in lines)
        api.ok("updateUser", id=viewer.id, expectedRevision=1, role="RESPONDER")
        api.reply(run, "Here.")
        rest = "".join(lines)
    assert ("NOT_FOUND" in rest, "finished" in rest) == (True, False)


def test_getting_and_listing_agents_take_one_query_each_and_no_scan(shared, agent, editor):
    with shared.database() as database, database.reading() as session:
        sent = []
        event.listen(session.connection(), "before_cursor_execute", lambda *call: sent.append(call[2:4]))
        assert heads.get_agent(session, editor.actor, agent["id"]).id == agent["id"]
        assert heads.list_agents(session, editor.actor, Window()).items
        assert len(sent) == 2
        for statement, parameters in list(sent) if database.is_sqlite else ():
            plan = str(session.connection().exec_driver_sql(f"EXPLAIN QUERY PLAN {statement}", parameters).all())
            assert ("SEARCH agents" in plan, "SCAN" in plan, "TEMP B-TREE" in plan) == (True, False, False)
