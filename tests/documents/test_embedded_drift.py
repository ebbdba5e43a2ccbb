"""An apply never undoes what was changed here in something that an agent's file defines, or in a namesake."""

from sqlalchemy import delete

from retinue.documents.tables import AppliedRow
from tests.support.client import faults
from tests.support.documents import apply, document, done, shown
from tests.support.installation import unique

DRIFTED = [("CONFLICT", "tools.presets[0].definition.description")]


def defining(name, **definition):
    return document("Agent", id=name, name="A", tools={"presets": [{"id": name, "definition": definition}]})


def edit_preset(api, name, **fields):
    (revision,) = (p["revision"] for p in api.query("{ presets { id revision } }") if p["id"] == name)
    api.ok("updatePreset", id=name, expectedRevision=revision, **fields)


def test_an_edit_to_a_preset_in_an_agents_file_is_drift(api):
    name = unique("inline")
    done(apply(api, defining(name, description="First")))
    done(apply(api, defining(name, description="Second")))
    edit_preset(api, name, include=[{"name": "calculator"}])
    assert done(apply(api, defining(name, description="Second"))) == []
    assert faults(apply(api, defining(name, include=[]))) == [("CONFLICT", "tools.presets[0].definition.include")]

    edit_preset(api, name, description="In the browser")
    assert faults(apply(api, defining(name, description="Second"))) == DRIFTED
    assert "In the browser" in shown(api, "Preset", name)
    done(apply(api, defining(name, description="Second"), force=True))
    assert done(apply(api, defining(name, description="Third"))) == [f"SET Preset {name} description"]


def test_an_edit_is_not_undone_where_only_the_agent_is_remembered_as_the_first_release_left_it(api, shared):
    name = unique("inline")
    done(apply(api, defining(name, description="First")))
    with shared.database() as database, database.writing() as session:
        assert session.run(delete(AppliedRow).filter_by(kind="Preset in Agent", id=name)).rowcount
    edit_preset(api, name, description="In the browser")
    assert faults(apply(api, defining(name, description="First"))) == DRIFTED


def test_a_secret_that_was_switched_off_here_is_not_switched_on_again(api):
    name = unique("inline")
    api.ok("createSecret", id=name, value=unique("value"))
    text = document("Agent", id=name, name="A", secrets={"update": [{"id": name, "input": {"enabled": True}}]})
    done(apply(api, text))
    api.ok("updateSecret", id=name, expectedRevision=1, enabled=False)
    assert faults(apply(api, text)) == [("CONFLICT", "secrets.update[0].input.enabled")]


def test_a_prune_keeps_a_preset_that_has_moved_into_an_agents_file_or_out_of_it(api):
    name = unique("inline")
    done(apply(api, document("Preset", id=name), fileSet=name))
    done(apply(api, defining(name), fileSet=name, prune=True))
    assert shown(api, "Preset", name)

    other = unique("inline")
    done(apply(api, defining(other), fileSet=other))
    done(apply(api, document("Agent", id=other, name="A"), fileSet=other, prune=True))
    assert shown(api, "Preset", other)


def test_a_namesake_of_what_was_applied_is_overwritten_only_by_force(api):
    name = unique("remade")
    text = document("Preset", id=name, description="From the file")
    done(apply(api, text))
    api.ok("deletePreset", id=name, expectedRevision=1)
    api.ok("createPreset", id=name, description="Another")
    assert faults(apply(api, text)) == [("CONFLICT", "id")]
    assert done(apply(api, text, force=True)) == [f"SET Preset {name} description"]


def test_pull_writes_the_edits_into_the_agents_file(api, shared, tmp_path):
    name = unique("inline")
    api.ok("createSecret", id=name, value=unique("value"))
    file = tmp_path / "agent.yaml"
    written = f"""# Ours
id: {name}
name: A
tools:
  presets:
    - id: {name}
      definition:
        description: First
secrets:
  update:
    - id: {name}
      input:
        enabled: true
"""
    file.write_text(written)
    shared.cli("apply", str(file))
    edit_preset(api, name, description="Edited")
    api.ok("updateSecret", id=name, expectedRevision=1, enabled=False)

    file.write_text(written.replace("First", "Both"))
    assert "both here and in the file" in shared.cli("pull", str(file), status=1)
    file.write_text(written)
    shared.cli("pull", str(file))
    assert file.read_text() == written.replace("First", "Edited").replace("true", "false")
    file.write_text(written.replace("First", "Later"))
    assert "Applied 2 operations" in shared.cli("apply", str(file))
