"""Who may set an adapter, and what one can't be combined with."""

from contextlib import closing

import pytest

from retinue.core.problems import Refused
from retinue.spec.config import AgentConfig, parse_config
from tests.support.adapters import shell, with_adapter
from tests.support.client import faults
from tests.support.environments import add_profile, add_project
from tests.support.installation import unique
from tests.support.publishing import FINISH, at

SECRET = "whsec_" + "A" * 32
URL = "https://adapter.example/runs"


@pytest.mark.parametrize(
    ("kind", "config", "keys"),
    [
        ("acp", {"command": ["gemini"], "args": "--acp", "mode": 1}, ["command", "args", "mode"]),
        ("http", {"url": "ftp://adapter.example", "secret": "hunter2"}, ["url", "secret"]),
        ("http", {"url": f"{URL}?api_key=1", "allow_private": "yes"}, ["url", "allow_private"]),
        ("http", {"headers": {"Authorization": "Bearer 1"}}, ["headers.Authorization"]),
        ("process", {"args": ["--api-key", "1", "--no-token", "-v"], "apiKey": "1"}, ["args[0]", "apiKey"]),
        ("builtin", {"token": 5, "command": 5}, ["token"]),
    ],
)
def test_known_keys_are_checked_for_the_type_and_no_credential_is_kept_in_the_clear(kind, config, keys):
    with pytest.raises(Refused) as refused:
        parse_config(AgentConfig, {"adapter": {"type": kind, "config": config}})

    assert [problem.path for problem in refused.value.problems] == [f"adapter.config.{key}" for key in keys]


def test_only_an_admin_sets_a_command_by_any_way_in(shared, server, api):
    agent, other = with_adapter(api, shell("echo Hi")), shell("echo Other")
    document = f"id: {unique('a')}\nname: New\nadapter: {{type: acp, config: {{command: sh}}}}\n"
    with closing(server.user("editor")) as editor:
        agent = editor.update(agent, systemPrompt="An editor may change the rest.")
        assert editor.ask(agent)["output"] == "Hi"
        refusals = [
            editor.try_update(agent, {"adapter": other}),
            editor.try_update(agent, {"environment": {"cwd": str(shared.outside)}}),
            editor.send("createAgent", name="New", changes={"adapter": other}),
            editor.send("duplicateAgent", id=agent["id"], name="Copy"),
            editor.send("applyDocuments", sources=[{"path": "a.yaml", "text": document}]),
            editor.send("startRun", config={"adapter": other}, message="Hi"),
            editor.send("startRun", agentId=agent["id"], overrides={"adapter": other}, message="Hi"),
        ]
        agent = editor.update(agent, adapter={"type": "BUILTIN"})
        refusals += [
            editor.try_update(agent, {"adapter": {"type": "PROCESS"}}),
            editor.send("restoreRevision", **at(agent), revision=1),
        ]
        editor.ok("editDraft", **at(agent), changes={"adapter": other})
        refusals.append(editor.send("startRun", agentId=agent["id"], draft=True, message="Hi"))

    assert [{code for code, _ in faults(payload)} for payload in refusals] == [{"FORBIDDEN"}] * 10


def test_only_an_admin_binds_a_signing_secret_moves_it_or_allows_a_private_address(server, api):
    agent = with_adapter(api, {"type": "HTTP", "config": {"url": URL, "secret": SECRET, "own": [1]}})
    config = agent["document"]["adapter"]["config"]
    assert config == {"url": URL, "secret": {"secret": f"{agent['id']}.config.secret"}, "own": [1]}
    assert faults(agent["readiness"]["warnings"]) == [("INVALID", "adapter.config")]
    with closing(server.user("editor")) as editor:
        changes = ({"url": f"{URL}/2"}, {"token": "a-bearer-token"}, {"allow_private": True})
        refused = [faults(editor.try_update(agent, {"adapter": {"config": config | c}})) for c in changes]
        unsigned = editor.create(adapter={"type": "HTTP", "config": {"url": URL}})

    assert refused == [[("FORBIDDEN", f"adapter.config.{key}")] for key in ("secret", "token", "allow_private")]
    assert faults(unsigned["readiness"]["blockers"]) == [("NOT_READY", "adapter.config.secret")]


def test_what_an_adapter_cannot_enforce_is_a_blocker(api, model, tmp_path):
    project, _ = add_project(api, tmp_path, deniedTools=["shell"])
    agent = api.create(
        adapter={"type": "HTTP", "config": {"url": URL, "secret": SECRET}},
        model=model,
        thinkingEffort="HIGH",
        tools={
            "mode": "SELECTED",
            "allowed": ["calculator"],
            "disabled": ["shell"],
            "webSearch": True,
            "resources": {"calculator": {"permission": "always_ask"}},
            "policies": [{"tools": ["*"], "action": "BLOCK"}],
        },
        mcp={"mode": "SELECTED", "allowed": ["orders"]},
        memory={"mode": "READ_ONLY"},
        budget={"rounds": 3, "seconds": 5, "tokens": 9},
        scope={"strict": True, "topics": ["jam"]},
        state={"who": {"type": "string", "set_by": ["verifier:site"]}},
        verifiers={"site": {"kind": "host_jwt"}},
        routes={"staff": {"description": "Staff", "when": {"slot": "who", "set": True}, "human": {}}},
        finish=FINISH,
        publish={"outputFilter": {"patterns": {"order": "A-[0-9]+"}}},
        environment={"project": project, "profile": add_profile(api)},
    )

    blocked = {b["path"] for b in agent["readiness"]["blockers"] if b["message"].startswith("The http adapter can't")}
    assert blocked == {
        *("model", "thinking_effort", "mcp.mode", "memory.mode", "scope.strict", "state", "verifiers", "routes"),
        *(f"tools.{name}" for name in ("mode", "disabled", "web_search", "resources", "policies")),
        *(f"budget.{name}" for name in ("rounds", "tokens")),
        *("finish.schema", "publish.output_filter.patterns", "environment.project", "environment.profile"),
    }


def test_a_missing_program_and_a_call_that_asks_too_much_start_nothing(api):
    missing = with_adapter(api, {"type": "ACP", "config": {"command": "gemini --acp"}})
    call = {"agentId": with_adapter(api, shell("echo Hi"))["id"], "message": "Hi"}

    (blocker,) = missing["readiness"]["blockers"]
    assert blocker["message"].endswith("Give the program alone, and the rest in args.")
    assert faults(api.send("startRun", **call, responseSchema=FINISH["schema"])) == [("NOT_READY", "response_schema")]
    assert faults(api.send("startRun", **call, overrides={"budget": {"tokens": 5}})) == [("NOT_READY", "budget.tokens")]
