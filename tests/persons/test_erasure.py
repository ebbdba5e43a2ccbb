"""Exporting and erasing a person, and renaming and deleting a user. `test_markers.py` looks for what is left."""

import asyncio
import zipfile

import pytest

from retinue import wiring
from retinue.operations.persons import export
from tests.runtime.test_memory import extracted, using
from tests.support import memory
from tests.support.client import Client, data_of, faults
from tests.support.installation import unique
from tests.support.log import breaks, sql
from tests.support.protocols import with_key
from tests.support.publishing import publish, publishable
from tests.support.sharing import people, share
from tests.support.visitors import TRUSTS_HOST, Visitor, embedded, identity_token

pytestmark = pytest.mark.own_catalog
COUNTS = "conversations unfinishedRuns files memoryEntries"


def latest_entry(api):
    return api.query("{ auditLog(first: 1) { nodes { action target details } } }")["nodes"][0]


def test_erasing_takes_what_a_user_wrote_to_a_shared_space_and_its_copies_and_is_as_forecast(shared, api, model):
    ann, bob = people(shared, "editor", "editor")
    space = memory.add_space(api)["id"]
    agent = api.create(model=model, memory=using(space))
    extracted(ann, ann.ask(agent, "MARK-hers"))
    his = bob.ask(agent, "Which fact?")
    assert faults(bob.send("erasePerson", id=ann.id)) == [("FORBIDDEN", None)]
    forecast = api.query(f'{{ personData(id: "{ann.id}") {{ {COUNTS} }} }}')
    assert forecast == {"conversations": 1, "unfinishedRuns": 0, "files": 0, "memoryEntries": 1}
    assert "1 conversation," in api.http.get(f"/settings/persons/{ann.id}/erase").text

    assert api.ok("erasePerson", f"erased {{ {COUNTS} }}", id=ann.id)["erased"] == forecast
    assert (latest_entry(api)["action"], latest_entry(api)["target"]) == ("person.erase", ann.id)
    assert memory.texts(api, space) == []
    assert data_of(bob.run(his), "recalled")[0]["passages"][0]["text"] == ""
    assert ann.ask(agent)["status"] == "SUCCEEDED"
    assert faults(api.send("erasePerson", id="nobody")) == [("NOT_FOUND", "id")]


def test_erasing_takes_the_files_that_a_visitor_chose_and_never_sent(shared, server, api, model):
    _, key = embedded(api, model, publish={"attachments": True}, **TRUSTS_HOST)
    known, other = Visitor(server, key), Visitor(server, key)
    person = api.run(known.ask(identity_token=identity_token("ann")), "person { id }")["person"]
    other.ask()
    ids = [
        visitor.request("POST", "files", params={"name": "note.txt"}, content=b"Plums").json()["id"]
        for visitor in (known, other)
    ]
    assert api.ok("erasePerson", "erased { files }", id=person["id"])["erased"] == {"files": 1}
    with shared.database() as database:
        assert [sql(database, "SELECT count(*) FROM files WHERE id = :id", id=each) for each in ids] == [[0], [1]]


def test_an_export_comes_in_parts_that_are_each_audited(shared, api, agent, monkeypatch):
    name = unique("customer")
    runs = [api.ask(agent, endUser=name) for _ in range(2)]
    (person,) = api.query(f'{{ endUsers(search: "{name.upper()}") {{ nodes {{ id }} }} }}')["nodes"]
    monkeypatch.setattr(export, "PART_BYTES", 1)
    with shared.database() as database, (shared.folder / "person.zip").open("w+b") as file:
        with database.reading() as session:
            admin = wiring.operator(session)
        asyncio.run(export.write_export(database, admin, person["id"], file))
        paths = [*sorted(f"conversations/{run['conversationId']}.json" for run in runs), "memory.json", "person.json"]
        assert zipfile.ZipFile(file).namelist() == paths
        audited = "SELECT count(*) FROM audit_entries WHERE action = 'person.export' AND target = :id"
        assert sql(database, audited, id=person["id"]) == [4]


def test_a_renamed_user_keeps_their_conversations_and_takes_nobodys_name(shared, api, agent):
    ann, bob = people(shared, "editor", "editor")
    run, name = ann.ask(agent), unique("Annie")
    assert faults(api.send("updateUser", id=ann.id, expectedRevision=1, name=bob.name.upper())) == [
        ("CONFLICT", "name")
    ]
    assert faults(api.send("updateUser", id=ann.id, expectedRevision=1, name=" ")) == [("INVALID", "name")]
    api.ok("updateUser", id=ann.id, expectedRevision=1, name=name)
    assert ann.run(run, "message person { name }") == {"message": "Hi", "person": {"name": name}}
    renamed = api.query("{ auditLog(first: 2) { nodes { action target details } } }")["nodes"][1]
    assert renamed == {"action": "user.rename", "target": name, "details": {"was": ann.name}}


@pytest.mark.postgres
def test_a_deleted_user_leaves_their_agents_and_the_keys_that_were_taken_over(shared, api, model):
    (ann,) = people(shared, "editor")
    agent = publish(ann, publishable(ann, model))
    kept, lost = with_key(ann, agent), with_key(ann, agent)
    share(api, agent, (ann, "write"))
    ann.ok("createUserSecret", id="mine", value="a value of her own")
    ann.ok("editDraft", id=agent["id"], expectedRevision=agent["revision"], changes={"description": "Unsaved"})
    hers, of_customer = ann.ask(agent), ann.ask(agent, endUser="c-1")
    keys = {key["name"]: key["id"] for key in api.agent(agent["id"], "apiKeys { id name }")["apiKeys"]}
    assert faults(api.send("deleteUser", id=ann.id, expectedRevision=9))[0][0] == "CONFLICT"
    assert lost["keyName"] in api.http.get(f"/settings/users/{ann.id}/delete").text

    form = {"expected_revision": 1, "take_over": keys[kept["keyName"]]}
    assert api.http.post(f"/settings/users/{ann.id}/delete", data=form).status_code == 303
    assert latest_entry(api) == {"action": "user.delete", "target": ann.name, "details": {"id": ann.id}}
    statuses = [Client(api.url, each["key"]).http.get("/v1/models").status_code for each in (kept, lost)]
    assert (statuses, ann.http.post("/graphql", json={"query": "{ me { id } }"}).status_code) == ([200, 401], 401)
    assert [api.http.get(f"/runs/{run['id']}").status_code for run in (hers, of_customer)] == [404, 200]
    assert api.http.get(f"/agents/{agent['id']}/activity").status_code == 200
    with shared.database() as database:
        assert breaks(database) == []
        for table in ("credentials", "agent_drafts", "user_secrets", "agent_shares"):
            assert sql(database, f"SELECT count(*) FROM {table} WHERE user_id = :id", id=ann.id) == [0]
    api.ok("createUser", name=ann.name, role="VIEWER")


def test_the_commands_keep_the_last_admin_and_a_restore_lets_no_deleted_user_back_in(installation, tmp_path):
    assert "only admin" in installation.cli("users", "delete", "admin", "--yes", status=1)
    api = installation.serve().api
    ann = api.ok("createUser", "user { id }", name="ann", role="EDITOR", password="a long password")["user"]
    installation.servers[0].stop()
    installation.cli("backup", tmp_path / "backup.zip")
    installation.cli("users", "rename", "ann", "annie")
    installation.cli("persons", "export", "Annie", tmp_path / "annie.zip")
    assert b"annie" in zipfile.ZipFile(tmp_path / "annie.zip").read("person.json")
    assert "0 conversations" in installation.cli("users", "delete", "annie", input="y\n")
    assert f"retinue persons erase {ann['id']}" in installation.cli("restore", tmp_path / "backup.zip", "--replace")
    with installation.database() as database:
        assert sql(database, "SELECT name FROM users WHERE disabled") == ["ann"]
