"""An export says exactly what it leaves out."""

import json

import pytest

from retinue.core.data.paths import parse_path
from retinue.documents.yaml_reader import read_yaml
from tests.support.installation import unique
from tests.support.memory import add_entry


def export(api, agent, files=False, catalog=False):
    query = """query($ids: [ID!], $files: Boolean!, $catalog: Boolean!) {
        exportAgents(ids: $ids, files: $files, catalog: $catalog) { text leftOut { path message } } }"""
    return api.query(query, ids=[agent["id"]], files=files, catalog=catalog)


def values(fields, at=()):
    if not isinstance(fields, dict):
        return {at: fields}
    return {path: value for name, inner in fields.items() for path, value in values(inner, (*at, name)).items()}


@pytest.mark.parametrize("files", [False, True])
def test_the_fields_that_are_listed_are_those_that_are_missing(api, shared, files):
    variables = {"API_PATH": "/v1/orders", "ROOT": "/", "API_TOKEN": "plain", "HOME": "/home/a", "DISK": "C:\\data"}
    agent = api.create(
        environment={"cwd": str(shared.outside), "env": variables},
        heartbeat={"enabled": True, "cron": "0 9 29 2 *", "timezone": "Europe/Paris"},
        adapter={"type": "PROCESS", "config": {"command": "/opt/tr", "args": ["a"], "route": "/api/run"}},
        instructionFiles=[{"path": "a.md"}],
        workspace={"files": {"a.md": "Read", "spare.md": "Not read"}},
    )
    (file,) = export(api, agent, files)
    exported = values(read_yaml(file["text"]).value["spec"])
    missing = {path for path, value in values(agent["document"]).items() if exported.get(path) != value}
    assert {parse_path(thing["path"]) for thing in file["leftOut"]} == missing
    staying = {"cwd", "API_TOKEN", "HOME", "DISK", "enabled", "command", "args"}
    assert {path[-1] for path in missing} == staying | (set() if files else {"a.md", "spare.md"})


def test_what_the_agent_has_beside_its_config_is_listed_and_nothing_that_it_lacks(api):
    agent = api.create()
    assert export(api, agent)[0]["leftOut"] == []

    name = unique("named")
    api.ok("createSecret", id=name, value=unique("value"))
    api.ok("createPreset", id=name)
    agent = api.update(agent, tools={"presets": [name]}, environment={"env": {"KEY": {"secret": name}}})
    api.ok("createChannel", agentId=agent["id"], provider="WEBHOOK", name="Hook")
    api.ok("createApiKey", agentId=agent["id"], name="Script")
    add_entry(api, f"agent:{agent['id']}", "Remembered")
    always = [f'The value of the secret "{name}".', "The channel Hook.", "Its own memory."]
    always += ["1 earlier revision.", "1 API key."]
    for catalog, more in ((True, []), (False, [f'The preset "{name}", which it names.'])):
        assert [thing["message"] for thing in export(api, agent, catalog=catalog)[0]["leftOut"]] == more + always


def test_the_command_lists_it_too_and_keeps_it_out_of_a_printed_document(api, shared, tmp_path):
    agent = api.create(heartbeat={"enabled": True, "cron": "0 9 29 2 *"})

    def run(*arguments):
        return shared.cli("export", *map(str, arguments), "--agent", agent["id"])

    assert "  heartbeat.enabled: The schedule arrives switched off" in run(tmp_path)
    (listed,) = json.loads(run(tmp_path, "--json"))["leftOut"].values()
    assert [thing["path"] for thing in listed] == ["heartbeat.enabled"]
    assert run("-") == export(api, agent)[0]["text"]
