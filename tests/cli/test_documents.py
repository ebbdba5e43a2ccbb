import json
import re
import zipfile

import pytest

from tests.support.documents import document
from tests.support.installation import unique

pytestmark = pytest.mark.heavy


@pytest.fixture
def retinue(shared, api, tmp_path):
    def run(*arguments, env=None, **options):
        remote = {"RETINUE_TOKEN": api.token, "RETINUE_DATA": str(tmp_path / "unused"), "RETINUE_DATABASE_URL": ""}
        return shared.cli(*map(str, arguments), "--url", api.url, env=remote | (env or {}), **options)

    return run


def test_plan_exits_with_0_2_or_1_and_apply_takes_only_the_reviewed_plan(retinue, shared, api, tmp_path):
    name, prod = unique("cli"), tmp_path / "prod"
    prod.mkdir()
    file = tmp_path / "agent.YML"
    file.write_bytes(
        ("\ufeff" + document("Agent", id=name, name="A", system_prompt="One\nTwo")).replace("\n", "\r\n").encode()
    )
    (prod / "secret.json").write_text(
        json.dumps({"apiVersion": "retinue/v1", "kind": "Secret", "spec": {"id": name, "value": {"from_env": "KEY"}}})
    )
    layered, env = (tmp_path, "--overlay", prod), {"KEY": "from-the-terminal"}
    assert "secret.json:1:" in retinue("plan", *layered, status=1)
    assert "--nonsense" in retinue("plan", tmp_path, "--nonsense", status=1)

    planning = shared.spawn("plan", *map(str, layered), env=env, fork=True, stdout=-1, stderr=-1)
    printed = planning.communicate()[0]
    assert planning.returncode == 2
    assert "  ~ system_prompt\n      + One\n      + Two\n" in printed
    assert "from-the-terminal" not in printed
    reviewed = re.search(r"Plan (\w+):", printed)[1]
    assert "CONFLICT" in retinue("apply", *layered, "--expect", reviewed, env={"KEY": "another"}, status=1)
    assert "Applied 5 operations" in retinue("apply", *layered, "--expect", reviewed, "--message", "First", env=env)
    assert json.loads(retinue("plan", *layered, "--json", env=env))["operations"] == []
    assert api.agent(name, "revisions { nodes { note } }")["revisions"]["nodes"] == [{"note": "First"}]


def test_pull_writes_drift_back_and_keeps_comments_and_edits_not_yet_applied(retinue, api, tmp_path):
    name, file = unique("pulled"), tmp_path / "a.yaml"
    written = f"""# Ours
id: {name}
name: "A"  # Quoted
system_prompt: Old
budget:
  rounds: 2
tools:
  disabled:
    - shell
"""
    file.write_text(written)
    retinue("apply", file)
    api.try_update(api.agent(name), {"systemPrompt": "One\nTwo", "description": "no"}, resetFields=["budget.rounds"])
    assert "a.yaml:4:1: CONFLICT: system_prompt: This has drifted" in retinue("apply", file, status=1)

    file.write_text(written.replace("Old", "Both"))
    assert "both here and in the file" in retinue("pull", file, status=1)
    file.write_text(written.replace("shell", "web_fetch"))
    retinue("pull", file)
    assert file.read_text() == (
        written.replace("Old", "|-\n  One\n  Two").replace("budget:\n  rounds: 2\n", "").replace("shell", "web_fetch")
        + "description: 'no'\n"
    )
    file.write_text(file.read_text().replace("Two", "Three"))
    retinue("apply", file)
    assert api.agent(name)["document"] == {
        "name": "A",
        "description": "no",
        "system_prompt": "One\nThree",
        "tools": {"disabled": ["web_fetch"]},
    }


def test_pull_all_writes_an_installation_whose_plan_is_empty(installation, tmp_path):
    folder = tmp_path / "new"
    (first := tmp_path / "provider.yaml").write_text(
        document("Provider", id="claude", kind="anthropic", api_key="k" * 9)
    )
    installation.cli("apply", str(first))
    installation.cli("pull", str(folder), "--all")
    assert sorted(str(file.relative_to(folder)) for file in folder.rglob("*.yaml")) == [
        "agents/general.yaml",
        "providers/claude.yaml",
    ]
    assert "api_key: '***REDACTED***'" in (folder / "providers/claude.yaml").read_text()
    assert "No changes" in installation.cli("plan", str(folder))


def test_an_export_has_nothing_of_this_machine_and_overwrites_nothing(retinue, shared, api, tmp_path):
    (shared.outside / "EXPORTED.md").write_text("From outside")
    preset = unique("preset")
    api.ok("createPreset", id=preset)
    variables = {"UNITS": "metric", "API_TOKEN": "plain", "HOME": "/home/someone", "DB": "mysql://me:pw@db/shop"}
    agent = api.create(
        tools={"presets": [preset]},
        instructionFiles=[{"path": "EXPORTED.md"}],
        workspace={"root": str(shared.outside)},
        environment={"cwd": str(shared.outside), "env": variables},
    )
    assert retinue("export", "-", "--agent", agent["id"], "--files") == document(
        "Agent",
        id=agent["id"],
        name=agent["name"],
        tools={"presets": [preset]},
        instruction_files=[{"path": "EXPORTED.md"}],
        environment={"env": {"UNITS": "metric"}},
        workspace={"files": {"EXPORTED.md": "From outside"}},
    )
    retinue("export", tmp_path / "a.zip", "--agent", agent["id"], "--catalog")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert archive.namelist() == [f"agents/{agent['id']}.yaml", f"presets/{preset}.yaml"]
    assert "there already" in retinue("export", tmp_path / "a.zip", "--agent", agent["id"], status=1)
