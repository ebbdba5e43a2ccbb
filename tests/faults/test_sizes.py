"""Ten times the usual size works, and just past a limit is refused by name, on a server with capped memory."""

import resource
import sys
from base64 import b64encode

import pytest

from tests.support.documents import apply_one
from tests.support.imports import as_input, subagent, zipped
from tests.support.model_server import ANSWER
from tests.support.visitors import Visitor, embedded

MIB = 2**20
CAP = 1024 * MIB

pytestmark = [
    pytest.mark.own_catalog,
    pytest.mark.heavy,
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux can cap a process that is running."),
]


@pytest.fixture(autouse=True)
def _capped(server):
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (CAP, CAP))
    yield
    assert server.api.http.get("/healthz").status_code == 200
    assert "Traceback" not in server.output


def names(count, length=8):
    return [f"t{number}".ljust(length, "x") for number in range(count)]


def create(api, name="Large", **changes):
    return api.send("createAgent", name=name, changes=changes)


def skill(api, name, files=(), body="Work."):
    manifest = f"---\nname: {name}\ndescription: Large.\n---\n{body}".encode()
    archive = zipped([("SKILL.md", manifest), *((path, size(len(manifest))) for path, size in files)])
    return api.send("uploadSkill", zip=b64encode(archive).decode())


def nested(levels):
    return '{"name": "A", "metadata": ' + '{"a": ' * (levels - 1) + "1" + "}" * levels


def many_agents(count):
    return as_input([("agents.zip", zipped(subagent(f"agent-{number}") for number in range(count)))])


# What is sent for a size, the limit, and how a refusal names it.
LIMITS = {
    "name": (lambda api, n: create(api, "語" * n), 128, "128"),
    "description": (lambda api, n: create(api, description="語" * n), 16_000, "16,000"),
    "prompt": (lambda api, n: create(api, systemPrompt="語" * n), 200_000, "200,000"),
    "entries": (lambda api, n: create(api, tools={"allowed": names(n)}), 2_000, "2,000"),
    "one entry": (lambda api, n: create(api, tools={"allowed": names(1, n)}), 512, "512"),
    "instruction file": (lambda api, n: create(api, workspace={"files": {"a.md": "x" * n}}), MIB, "1 MiB"),
    "skill body": (lambda api, n: skill(api, "body", body="x" * n), MIB, "1 MiB"),
    "skill files": (lambda api, n: skill(api, "files", [(f, lambda _: b"x") for f in names(n - 1)]), 2_000, "2,000"),
    "skill bytes": (lambda api, n: skill(api, "bytes", [("a.bin", lambda used: bytes(n - used))]), 32 * MIB, "32 MiB"),
    "document": (lambda api, n: apply_one(api, "name: Long\n#".ljust(n, "#")), 8 * MIB, "8 MiB"),
    "levels": (lambda api, n: apply_one(api, nested(n)), 49, "50 levels"),  # Its YAML has one more.
}


@pytest.mark.parametrize("thing", LIMITS)
def test_a_thing_is_taken_at_its_limit_and_refused_by_name_just_past_it(api, thing):
    send, limit, named = LIMITS[thing]
    assert [(p["code"], named in p["message"]) for p in send(api, limit + 1)["problems"]] == [("LIMIT_EXCEEDED", True)]
    assert send(api, limit)["problems"] == []


def test_a_request_is_read_up_to_64_mib_whether_or_not_it_says_how_long_it_is(api):
    body = b'{"query": "{ __typename }"}'.ljust(64 * MIB)
    headers = {"Content-Type": "application/json"}
    assert api.http.post("/graphql", content=body, headers=headers).json() == {"data": {"__typename": "Query"}}
    for content in (body + b" ", iter([body, b" "])):
        refused = api.http.post("/graphql", content=content, headers=headers)
        assert (refused.status_code, "64 MiB" in refused.text) == (413, True)


def test_what_is_small_as_sent_and_huge_once_read_is_refused(api):
    body = b'{"query": "{ __typename }", "variables": {"a": [' + b"[]," * (21 * MIB) + b"[]]}}"
    refused = api.http.post("/graphql", content=body, headers={"Content-Type": "application/json"})
    assert (refused.status_code, "values" in refused.text) == (413, True)
    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
    plan = api.ok("previewImport", "plan { skipped { message } }", files=as_input([("a.yaml", laughs.encode())]))[
        "plan"
    ]
    assert "limit" in plan["skipped"][0]["message"].lower()
    bomb = as_input([("a.zip", zipped([("a.md", bytes(128 * MIB + 1))]))])
    assert "128 MiB" in api.send("previewImport", files=bomb)["problems"][0]["message"]


def test_an_import_and_a_page_have_their_limits(api):
    (problem,) = api.send("importFiles", files=many_agents(2_001))["problems"]
    assert (problem["code"], "2,000 agents" in problem["message"]) == ("LIMIT_EXCEEDED", True)
    assert len(api.ok("importFiles", "agentIds", files=many_agents(201))["agentIds"]) == 201
    assert len(api.query("{ agents(first: 200) { nodes { id } } }")["nodes"]) == 200
    (error,) = api.post("{ agents(first: 201) { nodes { id } } }")["errors"]
    assert (error["extensions"]["code"], "200" in error["message"]) == ("LIMIT_EXCEEDED", True)


@pytest.mark.thorough
def test_an_import_takes_2000_agents(api):
    assert len(api.ok("importFiles", "agentIds", files=many_agents(2_000))["agentIds"]) == 2_000


def test_a_visitors_message_has_its_limit(server, api, model):
    visitor = Visitor(server, embedded(api, model)[1])
    refused = visitor.post("turns", message="語" * 8_001)
    assert (refused.status_code, "8,000" in refused.text) == (413, True)
    assert visitor.post("turns", message="語" * 8_000).is_success


def test_an_agent_of_ten_times_the_usual_size_is_shown_exported_applied_and_run(api, model, model_server):
    prompt, files = "Be thorough. " * 5_000, {f"{name}.md": f"{name} " * 3_000 for name in names(10)}
    api.set_window(model, 1_000_000)
    agent = api.create(
        model=model,
        description="Long. " * 1_000,
        systemPrompt=prompt,
        tools={"disabled": names(320)},
        skills={"mode": "NONE"},
        workspace={"files": files},
        instructionFiles=[{"path": path} for path in files],
    )
    for view in ("general", "programs", "advanced", "history"):
        assert api.http.get(f"/agents/{agent['id']}/{view}").status_code == 200
    again = apply_one(api, api.agent(agent["id"], "yaml")["yaml"], agent)
    assert (again["problems"], again["operations"]) == ([], [])

    model_server.reply(answer := f"{ANSWER * 10} " * 100)
    assert api.ask(agent, "Question? " * 8_000)["output"] == answer
    told = model_server.requests[0].messages[0][1]
    assert all(text.strip() in told for text in (prompt, *files.values()))
