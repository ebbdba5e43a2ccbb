import json
import random

import jsonschema
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from retinue.documents.yaml_reader import read_yaml
from retinue.documents.yaml_writer import write_yaml
from retinue.spec.patch import assemble, leaves
from tests.documents.test_yaml import KEYS, REFUSED, TEXT, VALUES
from tests.support.client import Client, faults
from tests.support.documents import apply_one, document, done, paths, plan_one, shown
from tests.support.everything import every_field
from tests.support.installation import unique

NAMES = st.lists(TEXT.filter(str.strip), max_size=3)
FREE = st.fixed_dictionaries(
    {"name": TEXT.filter(lambda name: name.strip() and len(name) <= 128)},
    optional={
        "description": TEXT,
        "system_prompt": TEXT,
        "model": st.fixed_dictionaries({"provider": st.sampled_from(["a", "a:b"]), "id": TEXT.filter(str.strip)}),
        "tools": st.fixed_dictionaries({"allowed": NAMES, "disabled": NAMES}),
        "metadata": st.dictionaries(KEYS, VALUES, max_size=3),
    },
)


def shuffled(value, order):
    if isinstance(value, dict):
        return {key: shuffled(value[key], order) for key in order.sample(list(value), len(value))}
    return value


def test_any_valid_config_survives_yaml_out_and_in_and_so_do_comments_and_key_order(api, shared):
    everything = leaves(every_field({"provider": "p", "id": "m"}, shared.outside))
    groups = sorted({path[0] for path in everything})
    # The sections of a flow refer to each other, so they come together.
    flow = {"tools", "scope", "state", "verifiers", "router", "routes", "finish", "publish"}

    @settings(max_examples=25, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.sets(st.sampled_from(groups)), FREE, st.integers(0, 9))
    def survives(chosen, free, seed):
        chosen |= flow if chosen & flow else set()
        config = assemble({path: value for path, value in everything.items() if path[0] in chosen} | leaves(free))
        agent = apply_one(api, json.dumps(config | {"id": unique("any")}))["agent"]
        assert done(plan_one(api, agent["yaml"])) == []
        reordered = write_yaml(shuffled(read_yaml(agent["yaml"]).value, random.Random(seed)))
        assert done(apply_one(api, f"# A comment\n\n{reordered}", agent)) == []

        copy = apply_one(api, shown(api, "Agent", agent["id"]).replace(agent["id"], unique("copy"), 1))["agent"]
        assert json.dumps(copy["document"], sort_keys=True) == json.dumps(agent["document"], sort_keys=True)

    survives()


def test_what_yaml_could_not_hold_is_not_a_valid_config_either(api):
    def nested(levels):
        return {"a": nested(levels - 1)} if levels else 1

    agent = api.create(metadata=nested(48))
    assert done(plan_one(api, api.agent(agent["id"], "yaml")["yaml"])) == []
    assert [code for code, _ in faults(api.try_update(agent, {"metadata": nested(49)}))] == ["LIMIT_EXCEEDED"]
    assert faults(api.try_update(agent, {"metadata": {"constructor": 1}})) == [("INVALID", "metadata.constructor")]


def test_a_key_ends_with_its_agent_and_does_not_reach_a_namesake(api):
    agent = api.create()
    token = api.ok("createApiKey", "token", agentId=agent["id"], name="k", scope="AGENT")["token"]
    api.ok("deleteAgent", id=agent["id"], expectedRevision=1)
    api.create(agent["name"])
    assert Client(api.url, token).http.post("/graphql", json={"query": "{ __typename }"}).status_code == 401


def test_the_compact_document_has_no_defaults_and_no_file_text(api):
    agent = api.create(
        "Compact", model={"provider": "p", "id": "m:1"}, tools={"mode": "ALL"}, workspace={"files": {"a.md": "Text"}}
    )
    expected = f"apiVersion: retinue/v1\nkind: Agent\nspec:\n  id: {agent['id']}\n  name: Compact\n  model: p:m:1\n"
    assert api.agent(agent["id"], "yaml")["yaml"] == expected


def test_a_sparse_document_merges_null_resets_and_the_plan_is_what_is_done(api):
    agent = api.create(description="Kept", systemPrompt="Old", budget={"rounds": 3}, tools={"disabled": ["a", "b"]})
    text = document("Agent", system_prompt=None, budget={"seconds": 9}, tools={"disabled": ["a"]})
    planned = plan_one(api, text, agentId=agent["id"])
    assert [operation["summary"] for operation in planned["operations"]] == [
        'Set tools.disabled to ["a"], removing "b"',
        "Set budget.seconds to 9",
        "Reset system_prompt",
    ]
    assert api.agent(agent["id"])["revision"] == 1

    applied = apply_one(api, text, agent)
    assert applied["operations"] == planned["operations"]
    assert applied["agent"]["document"] == {
        "name": agent["name"],
        "description": "Kept",
        "budget": {"rounds": 3, "seconds": 9},
        "tools": {"disabled": ["a"]},
    }


def test_the_flat_form_with_its_own_revision_is_a_document(api):
    flat = {"schema_version": 2, "id": unique("flat"), "name": "Flat", "revision": 1, "memory": {"mode": "off"}}
    assert apply_one(api, json.dumps(flat))["agent"]["revision"] == 1
    assert paths(apply_one(api, json.dumps(flat | {"description": "New"}))) == ["description"]
    assert faults(apply_one(api, json.dumps(flat | {"description": "Late"}))) == [("CONFLICT", "expected_revision")]


def test_changing_an_agent_takes_its_current_revision(api):
    agent = api.create(systemPrompt="Base")
    text = document("Agent", id=agent["id"], system_prompt="Mine")
    assert faults(apply_one(api, text)) == [("PRECONDITION_REQUIRED", "expected_revision")]
    api.update(agent, systemPrompt="Theirs")
    stale = apply_one(api, text, agent)
    assert faults(stale) == [("CONFLICT", "expected_revision")]
    assert stale["conflicts"] == [{"path": "system_prompt", "base": "Base", "saved": "Theirs", "submitted": "Mine"}]
    assert faults(apply_one(api, document("Agent", id="other"), agent)) == [("INVALID", "id")]
    assert faults(apply_one(api, "name: A", agentId=unique("nobody"))) == [("NOT_FOUND", "id")]
    assert api.agent(agent["id"])["document"]["system_prompt"] == "Theirs"


def test_every_refusal_reaches_the_api_with_its_place_and_stores_nothing(api):
    before = api.query("{ auditLog(first: 1) { nodes { id } } }")
    for text, path, line, column, _ in REFUSED.values():
        (problem,) = apply_one(api, text)["problems"]
        assert (problem["path"], problem["line"], problem["column"]) == (path, line, column)
    assert faults(apply_one(api, "name: A\n" + "#" * 8 * 2**20)) == [("LIMIT_EXCEEDED", None)]
    wrong = "name: A\ntols: null\nbudget:\n  rounds: no\ntools:\n  allowed:\n    - a\n    - 5\n"
    problems = apply_one(api, wrong)["problems"]
    assert sorted((p["line"], p["column"], p["path"]) for p in problems) == [
        (2, 1, "tols"),
        (4, 3, "budget.rounds"),
        (8, 7, "tools.allowed[1]"),
    ]
    assert api.query("{ auditLog(first: 1) { nodes { id } } }") == before


def test_files_change_one_at_a_time_but_not_the_entry_file_nor_with_the_root(api, shared):
    files = {"AGENTS.md": "Entry", "a.md": "A", "b.md": "B"}
    agent = api.create(instructionFiles=[{"path": "AGENTS.md"}], workspace={"files": files})
    refused = apply_one(api, {"workspace": {"files": {"AGENTS.md": None}}}, agent)
    assert faults(refused) == [("INVALID", 'workspace.files["AGENTS.md"]')]
    both = {"workspace": {"root": str(shared.outside), "files": {"a.md": "New"}}}
    assert faults(apply_one(api, both, agent)) == [("INVALID", "workspace.root")]

    saved = apply_one(api, {"workspace": {"files": {"a.md": None, "c.md": "C"}}}, agent)
    assert saved["agent"]["document"]["workspace"]["files"] == {"AGENTS.md": "Entry", "b.md": "B", "c.md": "C"}
    assert saved["operations"][-1]["summary"] == "Delete the file a.md"


def test_the_suite_is_part_of_the_document_and_a_stale_copy_cannot_undo_it(api):
    def suite(text):
        return {"cases": [{"name": "Greets", "steps": [{"say": text, "expect": {"finished": True}}]}]}

    def typed(text):
        form = {"field:yaml": text, "base:yaml": first["yaml"], "expected_revision": 1, "tab": "advanced"}
        return api.http.post(f"/agents/{agent['id']}/draft", data=form).text

    agent = api.create()
    assert faults(apply_one(api, {"tests": {"cases": [{"name": "A", "steps": [{"say": "Hi"}]}]}}, agent)) == [
        ("INVALID", "tests.cases[0].steps")
    ]
    first = apply_one(api, {"tests": suite("One")}, agent)["agent"]
    assert (first["revision"], read_yaml(first["yaml"]).value["spec"]["tests"]) == (1, {"revision": 1, **suite("One")})
    assert done(apply_one(api, first["yaml"], agent)) == []

    assert "Set tests to" in typed(first["yaml"].replace("One", "Two"))
    api.ok("saveDraft", id=agent["id"])
    assert faults(apply_one(api, first["yaml"], agent)) == [("CONFLICT", "tests.revision")]
    assert "No configuration changes" in typed("# Only a comment\n" + first["yaml"])
    assert "saved since, as revision 2" in typed(first["yaml"].replace("One", "Three"))
    assert faults(api.send("saveDraft", id=agent["id"])) == [("CONFLICT", "tests.revision")]

    (exported,) = api.query("query($ids: [ID!]) { exportAgents(ids: $ids) { path text } }", ids=[agent["id"]])
    assert read_yaml(exported["text"]).value["spec"]["tests"] == suite("Two")
    (copy,) = api.ok("importFiles", "agentIds", files=[exported])["agentIds"]
    assert read_yaml(shown(api, "Agent", copy)).value["spec"]["tests"] == suite("Two")
    assert paths(apply_one(api, {"tests": None}, agent)) == ["tests"]


def test_an_exported_schedule_is_switched_off(api):
    agent = api.create(heartbeat={"enabled": True, "cron": "0 9 29 2 *", "prompt": "Look around."})
    (exported,) = api.query("query($ids: [ID!]) { exportAgents(ids: $ids) { text } }", ids=[agent["id"]])
    assert read_yaml(exported["text"]).value["spec"]["heartbeat"] == {"cron": "0 9 29 2 *", "prompt": "Look around."}


def test_an_export_has_no_command_that_names_a_path(api):
    def exported(**config):
        agent = api.create(adapter={"type": "PROCESS", "config": config | {"flavour": "plum"}})
        (file,) = api.query("query($ids: [ID!]) { exportAgents(ids: $ids) { text } }", ids=[agent["id"]])
        return read_yaml(file["text"]).value["spec"]["adapter"]["config"]

    assert exported(command="tr", args=["a", "b"], log="/var/log/tr") == {
        "command": "tr",
        "args": ["a", "b"],
        "flavour": "plum",
    }
    assert exported(command="/opt/bin/tr", args=["a", "b"]) == {"flavour": "plum"}
    assert exported(command="tr", args=["--from=/srv/letters"]) == {"flavour": "plum"}


def test_a_restore_stands_alone(api):
    agent = api.update(api.create(systemPrompt="First"), systemPrompt="Second")
    for more in ({"description": "Too"}, {"api_keys": {"create": [{"name": "k"}]}}):
        assert faults(apply_one(api, {"revisions": {"restore": 1}} | more, agent)) == [("INVALID", "revisions.restore")]
    restored = apply_one(api, api.agent(agent["id"], "yaml")["yaml"] + "  revisions: {restore: 1}\n", agent)["agent"]
    assert (restored["revision"], restored["document"]["system_prompt"]) == (3, "First")
    assert "revisions" not in restored["yaml"]


def test_a_preset_is_defined_in_place_and_a_shared_one_only_on_purpose(api):
    name, agent = unique("preset"), api.create()

    def defining(tool, **more):
        return {"tools": {"presets": [{"id": name, "definition": {"include": [{"name": tool}]}} | more]}}

    agent = apply_one(api, defining("calculator"), agent)["agent"]
    assert agent["document"]["tools"] == {"presets": [name]}
    assert done(apply_one(api, defining("read_*"), agent)) == [f"SET Preset {name} include"]
    api.create(tools={"presets": [name]})
    assert done(apply_one(api, defining("read_*"), agent)) == []
    assert faults(apply_one(api, defining("x"), agent)) == [("IN_USE", "tools.presets[0].update_shared_definition")]
    assert done(apply_one(api, defining("x", update_shared_definition=True), agent)) == [
        f"SET Preset {name} include",
        f"SET Preset {name} former_servers",
    ]


def test_a_secret_is_created_bound_and_fetched_by_a_key_that_acts_as_the_agent(api, server):
    agent, other, name = api.create(), api.create(), unique("secret")
    commands = {
        "secrets": {
            "create": [{"secret": {"name": name, "value": "first-value"}, "bind": {"env": ["A"], "api": ["B"]}}]
        },
        "api_keys": {"create": [{"name": "self", "scope": "agent"}, {"name": "widget"}]},
    }
    assert [p["path"] for p in apply_one(server.user("editor"), commands, agent)["problems"]] == ["secrets.create[0]"]
    edited_too = commands | {"environment": {"env": {"A": "text"}}}
    assert faults(apply_one(api, edited_too, agent)) == [("INVALID", "secrets.create[0].bind.env")]
    assert plan_one(api, json.dumps(commands), agentId=agent["id"])["receipts"] == []

    saved = apply_one(api, commands, agent)
    assert saved["agent"]["document"]["environment"] == {
        "env": {"A": {"secret": name}},
        "secrets": {"B": {"secret": name}},
    }
    assert "api_keys" not in saved["agent"]["yaml"]
    itself, widget = (Client(api.url, receipt["token"]) for receipt in saved["receipts"])
    assert widget.http.post("/graphql", json={"query": "{ __typename }"}).status_code == 401
    assert itself.agent(agent["id"], "revision") == {"revision": 2}
    assert itself.ok("fetchSecret", "value", alias="B")["value"] == "first-value"
    assert api.query("{ auditLog(first: 1) { nodes { action } } }")["nodes"] == [{"action": "secret.fetch"}]
    assert faults(itself.send("fetchSecret", alias="A")) == [("NOT_FOUND", "alias")]
    assert faults(api.send("fetchSecret", alias="B")) == [("FORBIDDEN", None)]
    for query in (f'{{ agent(id: "{other["id"]}") {{ id }} }}', "{ agents { totalCount } }", "{ me { name } }"):
        assert itself.post(query)["errors"]
    assert itself.send("createApiToken", name="mine")["problems"]
    assert itself.send("changePassword", password="long enough")["problems"]
    assert itself.http.get("/settings").status_code == 303

    changes = {
        "rotate": [{"id": name, "input": {"value": "second-value"}}],
        "update": [{"id": name, "input": {"description": "D"}}],
    }
    assert paths(apply_one(api, {"secrets": changes}, saved["agent"])) == ["secrets.rotate[0]", "secrets.update[0]"]
    assert itself.ok("fetchSecret", "value", alias="B")["value"] == "second-value"
    assert paths(apply_one(api, {"api_keys": {"revoke": ["self"]}}, saved["agent"])) == ["api_keys.revoke[0]"]
    assert itself.http.post("/graphql", json={"query": "{ __typename }"}).status_code == 401


def test_a_retry_after_a_lost_response_creates_nothing_twice(api):
    name = unique("Once")
    text = document("Agent", name=name, api_keys={"create": [{"name": "k"}]})
    first, again = (apply_one(api, text, idempotencyKey=name) for _ in range(2))
    assert (again["agent"], paths(again)) == (first["agent"], paths(first))
    assert [(r["ok"], bool(r["token"])) for r in (*first["receipts"], *again["receipts"])] == [
        (True, True),
        (False, False),
    ]
    assert len(api.agent(first["agent"]["id"], "apiKeys { id }")["apiKeys"]) == 1
    assert api.query("query($s: String) { agents(search: $s) { totalCount } }", s=name)["totalCount"] == 1


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"headers": {"Other": "***REDACTED***"}}, "headers.Other"),
        ({"headers": {"Authorization": "Bearer ***REDACTED***"}}, "headers.Authorization"),
        ({"headers": {"Authorization": "***REDACTED**"}}, "headers.Authorization"),
        ({"description": "***REDACTED***"}, "description"),
    ],
)
def test_a_mask_keeps_its_value_in_place_and_is_refused_elsewhere(api, change, fault):
    name = unique("masked")
    spec = {"id": name, "url": "http://127.0.0.1:9/mcp", "enabled": False}
    done(apply_one(api, document("McpServer", **spec, headers={"Authorization": "Bearer the-key"})))
    text = shown(api, "McpServer", name)
    assert "Authorization: '***REDACTED***'" in text
    assert done(apply_one(api, text)) == []
    assert faults(apply_one(api, document("McpServer", **spec | change), expectedRevision=1)) == [("INVALID", fault)]
    api.ok("deleteMcpServer", id=name, expectedRevision=1)


def test_the_served_schema_takes_what_retinue_writes_and_refuses_a_wrong_key(api, shared):
    schema = api.http.get("/schemas/document.json").json()
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    spec = every_field({"provider": "p", "id": "m"}, shared.outside)
    valid = [
        spec,
        {"tools": {"mode": None, "presets": [{"id": "a", "definition": {}}]}, "api_keys": {"revoke": ["k"]}},
        read_yaml(document("Agent", id="a", managed=True, **spec)).value,
        read_yaml(document("Provider", id="a", kind="openai", api_key={"from_env": "K"}, models=["m"])).value,
        read_yaml(document("McpServer", id="a", command="x", env={"K": {"from_env": "K"}})).value,
    ]
    assert [error.message for value in valid for error in validator.iter_errors(value)] == []
    assert not validator.is_valid({"tols": {}})
    assert not validator.is_valid(read_yaml(document("Secret", id="a", name="b")).value)
