import sys

import pytest

from retinue.conversations.content import Content
from retinue.core.actor import Entry, entering
from retinue.core.problems import Refused
from retinue.resolver.resolution import Selection
from retinue.runtime.start.accept import RunRequest, accept_run
from tests.support.acting import key_of
from tests.support.adapters import with_adapter
from tests.support.client import faults
from tests.support.environments import add_project, shell, with_shell
from tests.support.installation import unique


def test_a_run_gets_the_own_secret_of_whoever_starts_it_and_no_result_shows_it(
    server, shared, api, model, model_server
):
    name, (project, folder) = unique("mine"), add_project(api, shared.folder)
    agent = with_shell(api, model, project=project, env={"TOKEN": {"user_secret": name}})
    ada, ben, values = server.user("editor"), server.user("editor"), [unique("own") for _ in range(3)]
    ada.ok("createUserSecret", id=name, value=values[0])
    refused = ben.send("startRun", agentId=agent["id"], message="Hi")
    assert faults(refused) == [("NOT_READY", "environment.env.TOKEN")]
    assert f'You have no secret "{name}"' in refused["problems"][0]["message"]
    assert ben.query("{ userSecrets { id } }") == []
    assert faults(ben.send("deleteUserSecret", id=name, expectedRevision=1)) == [("NOT_FOUND", "name")]

    ben.ok("createUserSecret", id=name, value=values[1])
    assert faults(ben.send("createUserSecret", id=name, value="again")) == [("CONFLICT", "name")]
    ben.ok("rotateUserSecret", id=name, expectedRevision=1, value=values[2])
    assert faults(ben.send("rotateUserSecret", id=name, expectedRevision=1, value="x")) == [
        ("CONFLICT", "expected_revision")
    ]
    shell(ada, model_server, agent, "echo $TOKEN >> seen")
    (both,) = shell(ben, model_server, agent, "echo $TOKEN >> seen; cat seen")
    assert (folder / "seen").read_text().split() == [values[0], values[2]]
    assert both.count("***REDACTED***") == 2
    dump = shared.dump()
    assert [value for value in values if value in dump] == []

    ada.ok("deleteUserSecret", id=name, expectedRevision=1)
    assert faults(ada.send("startRun", agentId=agent["id"], message="Hi")) == [("NOT_READY", "environment.env.TOKEN")]


def test_without_a_person_there_is_no_own_secret_and_binding_one_takes_an_admin(server, shared, api, agent):
    name = unique("mine")
    environment = {"secrets": {"MINE": {"user_secret": name}}}
    assert faults(server.user("editor").try_update(agent, {"environment": environment})) == [
        ("FORBIDDEN", "environment.secrets.MINE")
    ]
    assert faults(api.try_update(agent, {"environment": {"env": {"A": {"user_secret": name, "version": 1}}}})) == [
        ("INVALID", "environment.env.A.version")
    ]
    api.update(agent, environment=environment)
    api.ok("createUserSecret", id=name, value=unique("own"))
    fetch = key_of(api, agent).send("fetchSecret", "value", alias="MINE")
    assert (fetch["value"], faults(fetch)) == (None, [("MISSING_REFERENCE", None)])

    heartbeat = entering(Entry.HEARTBEAT, api.query("{ me { id } }")["id"], "Heartbeat")
    with (
        shared.database() as database,
        pytest.raises(Refused, match="no person started"),
        database.writing() as session,
    ):
        accept_run(session, heartbeat, RunRequest(Content.of("Hi"), Selection(agent["id"])), None)


ADAPTER = """
import json, os, urllib.request
query = 'mutation { fetchSecret(input: {alias: "MINE"}) { value } createAgent(input: {name: "Aide"}) { agent { id } } }'
headers = {"Authorization": "Bearer " + os.environ["RETINUE_TOKEN"], "Content-Type": "application/json"}
request = urllib.request.Request(os.environ["RETINUE_URL"] + "/graphql", json.dumps({"query": query}).encode(), headers)
data = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))["data"]
print(data["fetchSecret"]["value"][::-1], os.environ["MINE"], data["createAgent"]["agent"]["id"])
"""


def test_a_run_token_acts_as_the_agent_and_fetches_the_secret_of_who_started_its_run(server, api):
    name, value, editor = unique("mine"), unique("own"), server.user("editor")
    bound = {"MINE": {"user_secret": name}}
    adapter = {"type": "PROCESS", "config": {"command": sys.executable, "args": ["-c", ADAPTER]}}
    agent = with_adapter(api, adapter, environment={"env": bound, "secrets": bound}, permissions={"createAgents": True})
    api.ok("createUserSecret", id=name, value=unique("another"))
    editor.ok("createUserSecret", id=name, value=value)
    assert editor.ask(agent)["output"].split() == [value[::-1], "***REDACTED***", f"{agent['id']}-aide"]
    assert not {"adapter", "environment", "permissions"} & api.agent(f"{agent['id']}-aide")["document"].keys()
