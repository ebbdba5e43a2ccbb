import subprocess
import sys
import uuid

import pytest

from tests.support.client import faults
from tests.support.installation import eventually
from tests.support.programs import FILE, program, run, save

pytestmark = pytest.mark.heavy

ORDERS = '''
from __future__ import annotations
import json as codec
from datetime import date
from pydantic import BaseModel, Field
from retinue import program

class Line(BaseModel):
    count: int

@program(risk="read")
def NAME(lines: list[Line], json: date, note: str = Field("none", description="A note.")) -> dict:
    """Add up
    an order.

    Args:
        lines: What was
            ordered.
    """
    codec.dumps(note)
    return {"total": sum(line.count for line in lines), "year": json.year, "note": note}
'''


@pytest.fixture
def name(api):
    name = f"f{uuid.uuid4().hex[:8]}"
    yield name
    # Other tests' agents on the shared server would be offered what is left.
    for file in api.query("{ programFiles { name hash } }"):
        if name in file["name"]:
            api.ok("deleteProgramFile", name=file["name"], expectedHash=file["hash"])


def one(name, body="return 'done'", options="", kind="def"):
    return f"import asyncio, sys, time\nfrom retinue import program\n@program{options}\n{kind} {name}():\n    {body}\n"


def test_a_saved_function_is_described_by_its_signature_and_runs(api, name):
    assert save(api, name, ORDERS.replace("NAME", name))["programs"] == [name]
    found = program(api, name)
    assert (found["description"], found["risk"], found["calls"]) == ("Add up an order.", "READ", ["json.dumps"])
    assert found["source"].startswith('@program(risk="read")\n')
    assert found["parameters"]["required"] == ["lines", "json"]
    described = {key: value.get("description") for key, value in found["parameters"]["properties"].items()}
    assert described == {"lines": "What was ordered.", "json": None, "note": "A note."}
    arguments = {"lines": [{"count": 2}, {"count": 3}], "json": "2030-01-02"}
    assert run(api, name, **arguments) == ('{"total":5,"year":2030,"note":"none"}', False)
    output, is_error = run(api, name, lines=[{"count": "many"}], extra=1)
    assert is_error
    assert all(word in output for word in ("lines[0].count", "json: This is required", "extra"))


@pytest.mark.parametrize(
    ("source", "error", "line"),
    [
        ("x = 1\ndef (", "SyntaxError", 2),
        ("\nimport not_installed_anywhere", "ModuleNotFoundError", 2),
        ("raise SystemExit(3)", "SystemExit: 3", 1),
        (one("calculator"), "taken by a built-in", None),
        (one("tool_search"), "reserved", 3),
        (one("a__b"), "single _", 3),
        (one("a", options="(risk='low')"), "risk is", 3),
        (one("a") + one("b", options="(name='a')"), "Two functions", None),
        (one("a").replace("a()", "a(x)"), "needs a type", None),
    ],
)
def test_a_file_that_fails_to_load_says_why_and_stops_no_other(api, name, source, error, line):
    save(api, name, one(name))
    broken = save(api, f"{name}_broken", source)
    assert (error in broken["error"], broken["line"]) == (True, line)
    assert run(api, name) == ("done", False)
    api.ok("deleteProgramFile", name=broken["name"], expectedHash=broken["hash"])


@pytest.mark.parametrize(
    ("kind", "body", "cause"),
    [
        ("def", "1 / 0", "ZeroDivisionError"),
        ("def", "sys.exit(2)", "SystemExit"),
        ("async def", "sys.exit(2)", "SystemExit"),
        ("def", "next(iter([]))", "StopIteration"),
        ("def", "raise TimeoutError('its own')", "its own"),
        ("def", "time.sleep(20)", "within 1 seconds"),
        ("async def", "await asyncio.sleep(20)", "within 1 seconds"),
    ],
)
def test_a_failure_is_a_result(api, name, kind, body, cause):
    save(api, name, one(name, body, "(timeout=1)", kind))
    output, is_error = run(api, name)
    assert is_error
    assert cause in output


def test_a_result_is_bounded_storable_and_free_of_secrets(api, name):
    api.ok("createSecret", id=name, value=f"hidden-{name}")
    save(api, name, one(name, f"return 'hidden-{name}\\0' + 'x' * 1_000_000 + 'end'"))
    output, _ = run(api, name)
    assert output.startswith("***REDACTED***\ufffd")
    assert output.endswith("end")
    assert len(output) < 50_200


def test_a_name_stays_with_its_holder_until_that_goes(api, name):
    first = save(api, f"z{name}", one(name, "return 'first'"))
    assert f"taken by z{name}.py" in save(api, f"a{name}", one(name, "return 'second'"))["error"]
    assert run(api, name)[0] == "first"
    api.ok("deleteProgramFile", name=first["name"], expectedHash=first["hash"])
    assert run(api, name)[0] == "second"


def test_changes_are_conditional_audited_and_for_admins(server, api, name):
    first, file = save(api, name, one(name)), f"{name}.py"
    assert faults(api.send("saveProgramFile", name=file, source="")) == [("CONFLICT", "name")]
    second = save(api, name, one(name, "return 'again'"), expectedHash=first["hash"])
    stale = {"name": file, "expectedHash": first["hash"]}
    assert faults(api.send("saveProgramFile", source="", **stale)) == [("CONFLICT", "expected_hash")]
    assert faults(api.send("deleteProgramFile", **stale)) == [("CONFLICT", "expected_hash")]
    for bad in ("../up.py", "a/b.py", ".hidden.py", "plain"):
        assert faults(api.send("saveProgramFile", name=bad, source="")) == [("INVALID", "name")]
    editor = server.user("editor")
    assert faults(editor.send("saveProgramFile", name="e.py", source="")) == [("FORBIDDEN", None)]
    assert "errors" in editor.post("{ programFiles { source } }")
    assert run(api, name)[0] == "again"
    api.ok("deleteProgramFile", name=file, expectedHash=second["hash"])
    assert program(api, name) is None
    log = api.query("{ auditLog { nodes { action target } } }")["nodes"]
    actions = [entry["action"] for entry in log if name in entry["target"]]
    assert actions == ["program_file.delete", "program.run", "program_file.update", "program_file.create"]


def test_the_folder_is_watched_and_a_bom_and_crlf_are_fine(shared, api, name):
    file = shared.data / "programs" / f"{name}.py"
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(b"\xef\xbb\xbf" + one(name, "return 'é'").replace("\n", "\r\n").encode())
    assert eventually(lambda: program(api, name))["source"] == f"@program\ndef {name}():\n    return 'é'\n"
    assert run(api, name) == ("é", False)
    file.unlink()
    eventually(lambda: program(api, name) is None)


def test_running_by_hand_follows_role_risk_and_switch(server, api, name):
    save(api, name, one(name))
    editor, viewer = server.user("editor"), server.user("viewer")
    assert run(editor, "calculator", expression="6 * 7") == ("42", False)
    assert faults(editor.send("runProgram", name=name)) == [("FORBIDDEN", None)]
    assert faults(viewer.send("runProgram", name="current_time")) == [("FORBIDDEN", None)]
    assert faults(api.send("runProgram", name="nothing")) == [("NOT_FOUND", "name")]
    assert faults(api.send("runProgram", name=name, arguments=[1])) == [("INVALID", "arguments")]
    assert faults(api.send("runProgram", name=name, cwd="relative")) == [("INVALID", "cwd")]
    assert faults(editor.send("runProgram", name="current_time", cwd="/")) == [("FORBIDDEN", "cwd")]


def test_the_list_is_searched_and_paged_with_ones_own_favourites_first(server, api, name):
    save(api, name, "".join(one(f"{name}_{letter}") for letter in "abc"))
    editor = server.user("editor")
    editor.ok("setFavouriteProgram", name=f"{name}_c")

    def listed(client):
        query = """query($search: String, $after: String) { programs(first: 2, search: $search, after: $after) {
            totalCount nodes { name } pageInfo { endCursor } } }"""
        first = client.query(query, search=name.upper())
        second = client.query(query, search=name, after=first["pageInfo"]["endCursor"])
        return first["totalCount"], "".join(node["name"][-1] for node in first["nodes"] + second["nodes"])

    assert (listed(editor), listed(api)) == ((3, "cab"), (3, "abc"))
    editor.ok("setFavouriteProgram", name=f"{name}_c", isFavourite=False)
    assert listed(editor) == (3, "abc")


def test_a_new_installation_has_entry_points_git_status_and_its_risky_programs_off(installation):
    installation.forks = False  # PYTHONPATH is read only when Python starts.
    site, folder = installation.folder / "site", installation.data / "programs"
    (site / "kit-1.0.dist-info").mkdir(parents=True)
    (site / "kit-1.0.dist-info/METADATA").write_text("Name: kit\nVersion: 1.0\n")
    (site / "kit-1.0.dist-info/entry_points.txt").write_text(
        "[retinue.programs]\ngood = kit\nbad = kit:absent\nbound = desk:desk.echo\n"
    )
    (site / "desk.py").write_text(
        "from retinue import Agent\nclass Desk(Agent):\n    method_options = {'echo': {'tool': True}}\n"
        "    def echo(self, text):\n        return text\ndesk = Desk()\n"
    )
    (site / "kit.py").write_text(one("from_kit"))
    folder.mkdir(parents=True)
    (folder / "mine.py").write_text(one("mine"))
    api = installation.serve(env={"PYTHONPATH": f"{site}:{installation.env.get('PYTHONPATH', '')}"}).api
    assert run(api, "from_kit") == ("done", False)
    assert (run(api, "echo", text="Hi"), program(api, "echo")["kind"]) == (("Hi", False), "agentic")
    errors = {file["name"]: bool(file["error"]) for file in api.query(f"{{ programFiles {{ {FILE} }} }}")}
    assert errors == {f"entry point kit:{name}": name == "bad" for name in ("bad", "bound", "good")} | {
        "mine.py": False
    }

    nodes = api.query("{ programs { nodes { name enabled restricted needsCwd } } }")["nodes"]
    local = {"read_file", "list_files", "glob_files", "grep_files", "write_file", "edit_file", "shell"}
    assert {node["name"] for node in nodes if not node["enabled"]} == local | {"web_fetch"}
    assert {node["name"] for node in nodes if node["restricted"] and node["needsCwd"]} == local
    assert faults(api.send("runProgram", name="list_files", cwd=str(installation.outside))) == [("UNAVAILABLE", None)]

    def after(*command):
        subprocess.run(["git", "-c", "user.name=T", "-c", "user.email=t@example.com", *command], cwd=folder, check=True)
        return program(api, "mine")["gitStatus"]

    assert program(api, "mine")["gitStatus"] is None
    assert [after("init"), after("add", "."), after("commit", "-m", "Add")] == ["Untracked", "Added", "Committed"]
    (folder / "mine.py").write_text(one("mine", "return 1"))
    assert program(api, "mine")["gitStatus"] == "Modified"


def test_the_decorator_imports_nothing_heavy():
    code = "import sys; from retinue import program; assert not {'pydantic', 'sqlalchemy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
