import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/schema_breaks.py"
RELEASED = """
type Query { agent(id: ID!, first: Int = 50): Agent, make(input: New): Int }
type Agent { name: String!, mode: Mode }
type Unused { name: String }
input New { name: String }
enum Mode { ALL NONE }
"""


def check(root, schema, changelog):
    files = {"tests/kept/0.1.0.graphql": RELEASED, "graph/retinue_graph/schema.graphql": schema}
    for path, text in (files | {"CHANGELOG.md": changelog}).items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
    return subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)


def test_an_addition_is_no_break(tmp_path):
    assert check(tmp_path, RELEASED.replace("mode: Mode", "mode: Mode, more: Int"), "").returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "subject"),
    [
        ("name: String!, ", "", "Agent.name"),
        ("= 50", "= 20", "Query.agent(first:)"),
        ("input New {", "input New { id: ID!,", "New.id"),
        (" NONE", "", "Mode.NONE"),
        ("type Unused { name: String }", "", "Unused"),
    ],
)
def test_a_break_passes_only_when_a_later_release_names_it(tmp_path, old, new, subject):
    schema = RELEASED.replace(old, new)
    unnamed = check(tmp_path, schema, f"# Changelog\n## 0.2.0\n`Agent`\n## 0.1.0\n`{subject}`\n")
    assert unnamed.returncode == 1
    assert f"Name `{subject}`" in unnamed.stderr
    assert check(tmp_path, schema, f"# Changelog\n## 0.2.0\n`{subject}`\n## 0.1.0\n").returncode == 0
