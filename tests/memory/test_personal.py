"""What an agent remembers of a person is theirs. The scripted model extracts `Fact MARK-…` for each marker."""

import pytest

from tests.runtime.test_memory import WRITES, extracted, using
from tests.support import memory
from tests.support.client import data_of, faults, results
from tests.support.dump import dump_database
from tests.support.installation import eventually, unique
from tests.support.log import breaks, sql
from tests.support.protocols import Chat, served
from tests.support.sharing import people
from tests.support.suites import case, run_suite, save_cases
from tests.support.visitors import TRUSTS_HOST, Visitor, embedded, identity_token

pytestmark = pytest.mark.own_catalog


@pytest.fixture(scope="module")
def stored(shared):
    with shared.database() as database:
        yield database


def remembered(api, end_user=None):
    query = "query($who: String) { remembered(endUser: $who) { nodes { id text keptBy isPersonal } } }"
    return api.query(query, who=end_user)["nodes"]


def recalls(model_server, ask):
    """The text of the first request that `ask` leads to."""
    model_server.requests.clear()
    ask()
    return model_server.requests[0].text


def test_what_a_person_says_is_recalled_counted_and_shown_for_them_alone(shared, api, model, model_server):
    ann, bob = people(shared, "editor", "editor")
    agent = api.create(model=model, memory=WRITES)
    space = f"agent:{agent['id']}"
    memory.add_entry(api, space, "A common fact")
    extracted(ann, ann.ask(agent, "MARK-ann MARK-both"))
    extracted(bob, bob.ask(agent, "MARK-both"))

    assert sorted(memory.texts(ann, space)) == ["A common fact", "Fact MARK-ann", "Fact MARK-both"]
    assert memory.texts(bob, space) == ["Fact MARK-both", "A common fact"]
    assert memory.texts(api, space) == memory.texts(api, space, "fact") == ["A common fact"]
    assert [memory.space(who, space)["entryCount"] for who in (ann, bob, api)] == [3, 2, 1]
    assert ["MARK-ann" in who.http.get(f"/memory/{space}").text for who in (ann, bob, api)] == [True, False, False]
    (hers,) = memory.entries(ann, space, "ann")
    for other in (bob, api):
        assert faults(other.send("deleteMemoryEntry", id=hers["id"], expectedRevision=1)) == [("NOT_FOUND", "id")]
        assert faults(other.send("forgetEntry", id=hers["id"])) == [("NOT_FOUND", "id")]
    memory.add_entry(bob, space, "Fact MARK-ann")  # No conflict tells him that she has it.
    bob.ok("deleteMemoryEntry", id=memory.entries(bob, space, "ann")[0]["id"], expectedRevision=1)

    model_server.call("memory_forget", id=hers["id"])
    assert "There is no entry" in results(bob.ask(agent))[0]
    model_server.call("memory_forget", id=memory.entries(api, space)[0]["id"])
    assert "everyone's" in results(bob.ask(agent))[0]
    save_cases(ann, agent, case("Recalls", "Which fact?", contains="Hello"))
    copy = ann.ok("duplicateAgent", "agent { id }", id=agent["id"])["agent"]
    asking = {
        "ann": lambda: ann.ask(agent, "Which fact?"),
        "bob": lambda: bob.ask(agent, "Which fact?"),
        "her end user": lambda: ann.ask(agent, "Which fact?", endUser=ann.id),
        "her test": lambda: run_suite(ann, agent),
        "her copy": lambda: ann.ask(copy, "Which fact?"),
    }
    assert [who for who, ask in asking.items() if "MARK-ann" in recalls(model_server, ask)] == ["ann"]

    api.ok("deleteMemoryEntry", id=memory.entries(api, space)[0]["id"], expectedRevision=1)
    assert "Empty…" in api.http.get(f"/memory/{space}").text  # Although the admin sees no entry.
    assert "what it remembers of each person" in api.http.get(f"/agents/{agent['id']}/delete").text
    api.ok("emptyMemorySpace", id=space, expectedRevision=memory.space(api, space)["revision"])
    assert remembered(ann) == remembered(bob) == []


@pytest.mark.parametrize("choice", ["KEEP", "DELETE"])
def test_personal_memory_is_kept_or_deleted_with_its_agent(shared, api, model, choice):
    (ann,) = people(shared, "editor")
    agent = api.create(model=model, memory=WRITES)
    extracted(ann, ann.ask(agent, "MARK-kept"))
    deletion = f'deleteAgent(input: {{id: "{agent["id"]}", expectedRevision: 1}}, memory: {choice})'
    assert api.query(f"mutation {{ {deletion} {{ problems {{ message }} }} }}")["problems"] == []
    assert [entry["keptBy"] for entry in remembered(ann)] == [agent["name"]] * (choice == "KEEP")
    assert ann.ok("forgetEverything", "count")["count"] == (choice == "KEEP")


def test_a_shared_conversation_holds_no_personal_passage(shared, api, model, model_server):
    (ann,) = people(shared, "editor")
    agent = api.create(model=model, memory=WRITES)
    extracted(ann, ann.ask(agent, "MARK-illness"))
    run = ann.ask(agent, "Which fact?")
    assert "MARK-illness" in model_server.requests[-1].text
    ann.ok("shareConversation", id=run["conversationId"], shared=True)
    ((passage,),) = (data["passages"] for data in data_of(api.run(run), "recalled"))
    assert (passage["source"], passage["text"]) == ("Personal memory", "")
    assert "MARK-illness" not in api.http.get(f"/runs/{run['id']}").text


def test_a_child_run_remembers_for_its_parents_person_and_no_text_passes_to_another(api, model, model_server):
    agent = api.create(model=model, memory=WRITES)
    model_server.call("delegate", agent=agent["id"], task="Keep it")
    model_server.call("memory_remember", text="From the child")
    first = api.ask(agent, endUser="first")
    assert [entry["text"] for entry in remembered(api, "first")] == ["From the child"]
    model_server.call("memory_remember", text="Of the first")
    handed = api.ask(agent, history="INHERIT", callerConversationId=first["conversationId"])
    assert "can't write" in results(handed)[0]
    assert "Of the first" not in str(remembered(api))


def test_an_end_user_writes_no_common_memory_and_is_not_offered_the_tools(api, model, model_server):
    space = memory.add_space(api)["id"]
    run = api.ask(api.create(model=model, memory=using(space)), "MARK-outsider", endUser="c-1")
    assert [name for name in model_server.requests[0].tools if name.startswith("memory_")] == ["memory_search"]
    assert (api.run(run, "extraction { status }")["extraction"], memory.texts(api, space)) == (None, [])


def test_an_identified_visitor_is_remembered_and_can_see_and_delete_it(server, api, model, model_server):
    _, key = embedded(api, model, memory=WRITES, **TRUSTS_HOST)
    anonymous, first, again, other = (Visitor(server, key) for _ in range(4))
    anonymous.ask("MARK-nobody")
    assert [name for name in model_server.requests[0].tools if name.startswith("memory_")] == ["memory_search"]
    assert anonymous.request("GET", "memory").status_code == 403
    extracted(api, first.ask("MARK-customer", identity_token=identity_token("c-1")))
    assert "MARK-customer" in recalls(model_server, lambda: again.ask("Fact?", identity_token=identity_token("c-1")))
    assert "MARK-" not in recalls(model_server, lambda: other.ask("Fact?", identity_token=identity_token("c-2")))

    def as_person(visitor, subject, method, path):
        return visitor.request(method, path, headers={"Identity-Token": identity_token(subject)})

    assert first.request("GET", "memory").status_code == 403  # The visitor token outlasts a sign-out.
    (entry,) = as_person(first, "c-1", "GET", "memory").json()["entries"]
    assert entry["text"] == "Fact MARK-customer"
    assert as_person(other, "c-2", "POST", f"memory/{entry['id']}/forget").status_code == 404
    assert as_person(first, "c-1", "POST", f"memory/{entry['id']}/forget").status_code == 204
    assert as_person(again, "c-1", "GET", "memory").json() == {"entries": [], "next": None}


def test_a_key_sees_and_deletes_what_is_remembered_of_the_user_whom_it_names(server, api, model):
    agent = served(api, model, memory=WRITES)
    Chat(server, agent, user="c-1").create("MARK-key")
    http = type(api)(api.url, agent["key"]).http
    (entry,) = eventually(lambda: http.get("/v1/memory?user=c-1").json()["entries"])
    assert (http.get("/v1/memory").status_code, http.get("/v1/memory?user=c-2").json()["entries"]) == (400, [])
    assert [http.delete(f"/v1/memory/{entry['id']}?user={who}").status_code for who in ("c-2", "c-1")] == [404, 204]


def test_what_an_end_user_is_shown_of_their_memory_passes_the_output_filter(server, api, model):
    agent = served(api, model, memory=WRITES, publish_policy={"outputFilter": {"patterns": {"mark": "MARK-key"}}})
    Chat(server, agent, user="c-1").create("MARK-key")
    http = type(api)(api.url, agent["key"]).http
    (entry,) = eventually(lambda: http.get("/v1/memory?user=c-1").json()["entries"])
    assert "MARK-key" not in entry["text"]


def test_a_person_deletes_what_is_remembered_of_them_also_in_a_shared_space(shared, api, model):
    (ann,) = people(shared, "editor")
    space = memory.add_space(api, title="Team notes")["id"]
    own, common = api.create(unique("Own"), model=model, memory=WRITES), api.create(model=model, memory=using(space))
    extracted(ann, ann.ask(own, "MARK-one MARK-two"))
    extracted(ann, ann.ask(common, "MARK-team"))
    team, two, _ = remembered(ann)
    assert [(each["keptBy"], each["isPersonal"]) for each in (team, two)] == [
        ("Team notes", False),
        (own["name"], True),
    ]
    assert "Fact MARK-two" in ann.http.get("/your-memory").text
    ann.http.post(f"/your-memory/entries/{two['id']}/delete")
    assert [entry["text"] for entry in remembered(ann)] == ["Fact MARK-team", "Fact MARK-one"]
    assert ann.ok("forgetEverything", "count")["count"] == 2
    assert (remembered(ann), memory.texts(api, space)) == ([], [])


@pytest.mark.postgres
def test_deleting_an_entry_blanks_its_copies_and_the_log_still_finds_tampering(api, model, model_server, stored):
    space, word = memory.add_space(api)["id"], unique("kumquat")
    asks = {"resources": {"current_time": {"permission": "always_ask"}}}
    agent = api.create(model=model, memory=using(space), tools=asks)
    model_server.call("memory_remember", text=f"The code is {word}")
    api.ask(agent)
    kept = memory.add_entry(api, space, "Another code")
    honest, forged = (api.ask(agent, "Which code?") for _ in range(2))
    model_server.reply("", calls=[("memory_search", {"query": "code"}), ("current_time", {})])
    paused = api.ask(agent, "Which code?")
    edit = "UPDATE run_events SET created_at = :time WHERE run_id = :run AND kind = 'recalled'"
    (time,) = sql(
        stored, "SELECT created_at FROM run_events WHERE run_id = :run AND kind = 'recalled'", run=forged["id"]
    )
    sql(stored, edit, run=forged["id"], time="2020-01-01 00:00:00.000000")

    api.ok("deleteMemoryEntry", id=memory.entries(api, space, word)[0]["id"], expectedRevision=1)
    assert word not in dump_database(stored)
    assert word not in recalls(model_server, lambda: api.answer(paused))
    passages = data_of(api.run(honest), "recalled")[0]["passages"]
    assert {each["source"]: each["text"] for each in passages} == {"Deleted from memory": "", space: "Another code"}
    assert breaks(stored) == [(f"conversation {forged['conversationId']}", "edited")]
    api.ok("deleteConversation", id=forged["conversationId"])

    api.ok("deleteMemoryEntry", id=kept["id"], expectedRevision=1)  # The same event is blanked a second time.
    assert breaks(stored) == []
    sql(stored, edit, run=honest["id"], time=time)
    assert breaks(stored) == [(f"conversation {honest['conversationId']}", "edited")]
    api.ok("deleteConversation", id=honest["conversationId"])


def test_deleting_a_document_blanks_its_copies_and_the_job_does_what_is_left(api, model, stored):
    agent, word = api.create(model=model, memory={"mode": "READ_ONLY"}), unique("quince")
    document = memory.upload(api, f"agent:{agent['id']}", "notes.txt", f"The fruit is {word}.")["document"]
    first, _ = (api.ask(agent, "Which fruit?") for _ in range(2))
    sql(stored, "UPDATE memory_copies SET is_due = true WHERE run_id = :run", run=first["id"])
    eventually(lambda: data_of(api.run(first), "recalled")[0]["passages"][0]["text"] == "")
    api.ok("deleteMemoryDocument", id=document["id"], expectedRevision=1)
    assert word not in dump_database(stored)
    assert breaks(stored) == []


def test_a_summary_is_not_made_from_the_personal_passages_that_a_search_found(api, model, model_server):
    agent = api.create(model=model, memory=WRITES, tools={"mode": "NONE"}, skills={"mode": "NONE"})
    memory.add_entry(api, f"agent:{agent['id']}", "Kettle MARK-common")
    model_server.call("memory_remember", text="Kettle MARK-hers" + " and so on" * 150)
    extracted(api, api.ask(agent, endUser="ann"))
    api.set_window(model, 2_000)
    model_server.call("memory_search", query="kettle")
    model_server.call("memory_search", query="kettle")
    run = api.ask(agent, "zzz " * 600, endUser="ann")
    summaries = [data["text"] for data in data_of(run, "compacted")]
    assert (run["status"], "MARK-common" in summaries[-1]) == ("SUCCEEDED", True)
    assert "MARK-hers" not in str(run)
