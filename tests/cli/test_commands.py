import json
import subprocess
from importlib.metadata import version

import pytest

from tests.runtime.test_runs import CITY
from tests.support.client import Client, faults
from tests.support.installation import unique

pytestmark = pytest.mark.heavy


@pytest.fixture
def remote(shared, api, tmp_path):
    """Runs a command against the server's address, with no data folder of its own."""
    env = {
        "RETINUE_URL": api.url,
        "RETINUE_TOKEN": api.token,
        "RETINUE_DATA": str(tmp_path / "unused"),
        "RETINUE_DATABASE_URL": "",
    }

    def run(*arguments, **options):
        return shared.cli(*arguments, env=env, **options)

    run.env = env
    yield run
    assert not (tmp_path / "unused").exists()


def test_version_prints_the_release_and_starts_nothing(remote):
    assert remote("--version").strip() == version("retinue")


def test_token_create_prints_only_a_token_that_the_running_server_takes(shared, server):
    (token,) = shared.cli("token", "create", "ci", "--role", "Viewer").splitlines()
    client = Client(server.url, token)
    assert client.agent("general")["name"] == "General"
    assert faults(client.send("createAgent", name="A")) == [("FORBIDDEN", None)]


def test_agents_are_managed_from_the_terminal(remote, api):
    name = unique("Terminal [bold] \x1b[31m")
    agent_id = remote("agents", "create", name, "--prompt", "Be brief").strip()
    api.update(api.agent(agent_id), systemPrompt="Changed")

    assert name.replace("\x1b", "") in remote("agents", "list", "--search", agent_id)
    assert "CONFLICT" in remote("agents", "restore", agent_id, "1", "--expect", "1", status=1)
    remote("agents", "restore", agent_id, "1")
    assert json.loads(remote("agents", "show", agent_id, "--json"))["document"]["system_prompt"] == "Be brief"
    assert [revision["number"] for revision in json.loads(remote("agents", "history", agent_id, "--json"))] == [3, 2, 1]
    assert api.agent(remote("agents", "duplicate", agent_id).strip())["revision"] == 1
    assert "3 revisions" in remote("agents", "delete", agent_id, input="y\n")
    assert "NOT_FOUND" in remote("agents", "show", agent_id, status=1)


def test_users_tokens_and_models_are_managed_from_the_terminal(remote, api, model):
    name = unique("user")
    remote("users", "create", name, "--role", "viewer", input="long enough\nlong enough\n")
    assert name in remote("users", "list")
    token = api.ok("createApiToken", "apiToken { id }", name="short-lived")["apiToken"]["id"]
    assert token in remote("token", "list")
    remote("token", "revoke", token)
    assert {"id": token} not in api.query("{ apiTokens { id } }")
    assert f"{model['provider']}:scripted" in remote("models", "list")
    assert "NOT_FOUND" in remote("models", "default", f"{model['provider']}:other", status=1)


def test_run_streams_the_answer(shared, remote, agent, model_server):
    gate = model_server.hold("Streamed as it comes")
    with shared.spawn("run", agent["id"], "Hi", env=remote.env, stdout=subprocess.PIPE) as command:
        assert command.stdout.read(8) == "Streamed"
        gate.set()
        assert (command.stdout.read(), command.wait()) == (" as it comes\n", 0)


def test_run_prints_json_continues_and_takes_a_schema(remote, agent, model_server, tmp_path):
    first = json.loads(remote("run", agent["id"], "-", "--json", input="From standard input"))
    (tmp_path / "city.json").write_text("\ufeff" + json.dumps(CITY) + "\r\n", encoding="utf-8")
    model_server.call("final_result", city="Oslo")
    printed = remote(
        "run", agent["id"], "Where?", "--conversation", first["conversationId"], "--schema", str(tmp_path / "city.json")
    )

    assert json.loads(printed) == {"city": "Oslo"}
    assert model_server.requests[1].messages[0] == ("user", "From standard input")


def test_failures_name_their_cause(shared, remote, server, agent, model_server):
    model_server.reply("Bad key", status=401)
    assert "HTTP 401: Bad key" in remote("run", agent["id"], "Hi", status=1)
    assert "RETINUE_TOKEN" in shared.cli(
        "agents", "list", "--url", server.url, env={"RETINUE_TOKEN": "wrong"}, status=1
    )
    assert "RETINUE_PUBLIC_URL" in shared.cli("agents", "list", env={"RETINUE_PUBLIC_URL": "nonsense"}, status=1)
    assert "Try another --port" in shared.cli("serve", "--port", str(server.port), status=1)
