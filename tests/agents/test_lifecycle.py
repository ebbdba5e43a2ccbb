import pytest

from tests.support.client import AGENT, faults

pytestmark = pytest.mark.postgres


def delete(api, agent):
    return api.send("deleteAgent", "deletedId", id=agent["id"], expectedRevision=agent["revision"])


def test_a_duplicate_has_the_config_and_files_by_choice_but_no_history(api, model):
    source = api.create(model=model, instructionFiles=[{"path": "a.md"}], workspace={"files": {"a.md": "A"}})
    source = api.update(source, description="Second")
    whole = api.ok("duplicateAgent", f"agent {{ {AGENT} shared }}", id=source["id"])["agent"]
    bare = api.ok("duplicateAgent", f"agent {{ {AGENT} }}", id=source["id"], name="Bare", copyFiles=False)["agent"]

    assert (whole["revision"], whole["document"]) == (1, source["document"] | {"name": f"{source['name']} copy"})
    assert whole["shared"] == [f"The model {model['provider']}:scripted"]
    assert faults(bare["readiness"]["blockers"]) == [("MISSING_REFERENCE", "instruction_files[0]")]
    assert delete(api, source)["problems"] == []
    assert api.agent(whole["id"])["document"]["workspace"] == {"files": {"a.md": "A"}}


def test_a_delete_waits_for_runs_and_leaves_a_tombstone_that_a_namesake_does_not_inherit(api, agent, model_server):
    agent = api.update(agent, workspace={"files": {"a.md": "A"}})
    api.ok("editDraft", id=agent["id"], expectedRevision=2, changes={"description": "Draft"})
    gate = model_server.hold()
    run = api.start(agent)
    assert faults(delete(api, agent)) == [("IN_USE", None)]
    gate.set()
    api.wait(run)

    deletion = api.agent(agent["id"], "deletion { owned referenced }")["deletion"]
    assert deletion["owned"] == ["2 revisions", "1 managed file", "1 unsaved draft"]
    assert "The record of 1 run" in deletion["referenced"]
    assert faults(delete(api, agent | {"revision": 1})) == [("CONFLICT", "expected_revision")]
    assert delete(api, agent)["deletedId"] == agent["id"]
    assert (api.agent(agent["id"]), api.run(run)["status"]) == (None, "SUCCEEDED")

    namesake = api.create(agent["name"])
    assert (namesake["id"], namesake["document"]) == (agent["id"], {"name": agent["name"]})
    assert api.agent(agent["id"], "revision draft { baseRevision }") == {"revision": 3, "draft": None}
    assert api.query("query($id: ID) { runs(agentId: $id) { nodes { id } } }", id=agent["id"])["nodes"] == []
    assert faults(api.send("startRun", conversationId=run["conversationId"], message="Hi")) == [
        ("NOT_FOUND", "conversation_id")
    ]


def test_general_is_the_default_until_another_is_and_is_never_recreated(installation):
    api = installation.serve().api
    (general,) = api.query(f"{{ agents {{ nodes {{ {AGENT} }} }} }}")["nodes"]
    assert (general["name"], general["isDefault"]) == ("General", True)
    assert faults(delete(api, general)) == [("IN_USE", None)]

    api.ok("setDefaultAgent", id=api.create("Zebra")["id"], expectedRevision=1)
    assert api.query("{ agents { nodes { id isDefault } } }")["nodes"] == [
        {"id": "zebra", "isDefault": True},
        {"id": "general", "isDefault": False},
    ]
    assert delete(api, general)["problems"] == []
    assert "general" not in installation.cli("agents", "list")
