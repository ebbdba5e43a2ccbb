import json
import sys

import pytest

from retinue.memory.spaces import named_spaces
from tests.support.client import faults, results
from tests.support.environments import add_profile, add_project, finish_after, shell, with_shell
from tests.support.installation import eventually, unique
from tests.support.mcp_servers import add_server

pytestmark = [pytest.mark.own_catalog, pytest.mark.heavy]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="Bubblewrap is for Linux")

IMPACT = "losing { id } gaining { id } noLongerReady { id }"


def blockers(api, agent):
    return faults(api.agent(agent["id"])["readiness"]["blockers"])


def ids(impact):
    return {name: [agent["id"] for agent in agents] for name, agents in impact.items() if agents}


def test_a_project_is_an_admins_and_changes_conditionally(api, server, tmp_path):
    project, folder = add_project(api, tmp_path, allowedTools=[])
    update = {"id": project, "expectedRevision": 1}
    assert faults(server.user("editor").send("updateProject", **update, description="x")) == [("FORBIDDEN", None)]
    assert faults(api.send("createProject", id=project, folder=str(folder))) == [("CONFLICT", "id")]
    for wrong in ("relative", str(folder / "absent"), "/" + "x" * 4000):
        assert faults(api.send("updateProject", **update, folder=wrong)) == [("INVALID", "folder")]
    saved = api.ok("updateProject", "project { allowedTools folder }", **update, description="Apples")["project"]
    assert saved == {"allowedTools": [], "folder": str(folder)}
    assert faults(api.send("deleteProject", **update)) == [("CONFLICT", "expected_revision")]
    lifted = api.ok("updateProject", "project { allowedTools }", id=project, expectedRevision=2, allowedTools=None)
    assert lifted["project"] == {"allowedTools": None}
    assert "project.update" in api.http.get("/settings/audit").text

    agent = api.create(environment={"project": project})
    assert f"project:{project}" in memory_spaces(server)
    assert {"id": project, "usedBy": [{"id": agent["id"]}]} in api.query("{ projects { id usedBy { id } } }")
    api.ok("deleteProject", id=project, expectedRevision=3)
    assert ("MISSING_REFERENCE", "environment.project") in blockers(api, agent)
    assert (folder.is_dir(), f"project:{project}" in memory_spaces(server)) == (True, False)


def memory_spaces(server):
    with server.installation.database() as database, database.reading() as session:
        return named_spaces(session)


def test_a_project_gives_the_working_folder_and_a_cwd_stays_within_it(api, model, model_server, tmp_path):
    project, folder = add_project(api, tmp_path)
    (folder / "inner").mkdir()
    agent = with_shell(api, model, project=project)
    assert shell(api, model_server, agent, "pwd") == [str(folder)]
    agent = api.update(agent, environment={"cwd": str(folder / "inner")})
    assert shell(api, model_server, agent, "pwd") == [str(folder / "inner")]

    def make_it_a_link():
        (folder / "inner").rmdir()
        (folder / "inner").symlink_to(tmp_path)

    (result,) = finish_after(api, model_server, agent, [("shell", {"command": "pwd"})], make_it_a_link)
    assert "outside the folder of the project" in result
    assert blockers(api, agent) == [("FORBIDDEN", "environment.cwd")]


def test_limits_narrow_programs_and_served_tools_and_stop_a_run_under_way(api, model, model_server, shop, tmp_path):
    served = add_server(api, tmp_path).id
    project, _ = add_project(api, tmp_path, allowedTools=["look_up", "re*", f"{served}__ec*"], deniedTools=["read_*"])
    agent = api.create(model=model, environment={"project": project})
    entries = api.agent(agent["id"], "capabilities { tools { entries { nodes { name exclusion } } } }")
    why = {entry["name"]: entry["exclusion"] for entry in entries["capabilities"]["tools"]["entries"]["nodes"]}
    assert [name for name in why if not why[name]] == sorted(["look_up", "refund", f"{served}__echo"])
    assert why["calculator"] == why["read_run_output"] == "PROJECT_LIMIT"

    change = {"id": project, "expectedRevision": 1, "allowedTools": ["look_up", "calculator"]}
    impact = api.query(f"query($i: UpdateProjectInput!) {{ projectImpact(input: $i) {{ {IMPACT} }} }}", i=change)
    assert ids(impact) == {"losing": [agent["id"]], "gaining": [agent["id"]]}
    calls = [("refund", {"customer": "c"}), ("calculator", {"expression": "1"}), ("look_up", {"customer": "c"})]
    assert finish_after(api, model_server, agent, calls, lambda: api.ok("updateProject", **change)) == [
        "The project does not allow it.",
        "You have no tool of that name.",
        "Two orders",
    ]
    assert shop.take_calls() == [("look_up", {"customer": "c"})]

    api.ok("updateProject", id=project, expectedRevision=2, allowedTools=[])
    api.ask(agent)
    assert model_server.requests[-1].tools == {}


def test_a_child_is_bound_by_its_parents_project_as_it_is_now(api, model, model_server, shop, tmp_path):
    project, _ = add_project(api, tmp_path, deniedTools=["look_up"])
    parent, child = api.create(model=model, environment={"project": project}), api.create(model=model)
    elsewhere = api.create(model=model, environment={"cwd": str(tmp_path)})
    model_server.reply("", calls=[("delegate", {"agent": a["id"], "task": "Go"}) for a in (elsewhere, child)])
    gate = model_server.hold("One moment", calls=[("refund", {"customer": "c"})])
    run = api.start(parent)
    eventually(lambda: len(model_server.requests) == 2)
    api.ok("updateProject", id=project, expectedRevision=1, deniedTools=["refund"])
    gate.set()
    run = api.wait(run)

    assert "outside the folder of the project" in results(run)[0]
    assert "look_up" in json.loads(results(run)[1])["withheld"]
    assert results(api.run({"id": run["childIds"][0]})) == ["The project does not allow it."]


@on_linux
def test_a_sandbox_holds_applications_and_children_and_only_tightens(api, model, model_server, tmp_path):
    work, shelf = tmp_path / "work", tmp_path / "shelf"
    for folder in (work, shelf):
        folder.mkdir()
        (folder / "note").write_text(f"{folder.name}\n")
    (tmp_path / "note").write_text("outer\n")
    look = f"cat {tmp_path}/note {tmp_path}/*/note 2>/dev/null; printf %s $UNITS"
    api.ok("createApplication", name="peek", description="Peek", command=["sh", "-c", look])
    profile = add_profile(api, readOnlyFolders=[str(shelf)])
    agent = with_shell(api, model, "peek", "delegate", cwd=str(work), profile=profile, env={"UNITS": "metric"})
    child, wider = (with_shell(api, model, cwd=str(cwd), profile="host") for cwd in (work, tmp_path))
    assert shell(api, model_server, child, look) == ["outer\nshelf\nwork"]

    delegations = [("delegate", {"agent": other["id"], "task": "Look"}) for other in (wider, child)]
    model_server.reply("", calls=[("peek", {}), *delegations])
    model_server.call("shell", command=look)
    run = api.ask(agent)
    assert results(run)[0] == "shelf\nwork\nmetric"
    assert "outside the folder of the sandbox" in results(run)[1]
    assert results(api.run({"id": run["childIds"][0]})) == ["shelf\nwork"]

    def after(mutation, **fields):
        return finish_after(api, model_server, agent, [("peek", {})], lambda: api.ok(mutation, id=profile, **fields))

    change = {"expectedRevision": 1, "readOnlyFolders": []}
    query = f"query($i: UpdateEnvironmentProfileInput!) {{ environmentProfileImpact(input: $i) {{ {IMPACT} }} }}"
    assert ids(api.query(query, i=change | {"id": profile})) == {"losing": [agent["id"]]}
    assert after("updateEnvironmentProfile", **change) == ["work\nmetric"]
    assert after("updateEnvironmentProfile", expectedRevision=2, kind="HOST") == ["work\nmetric"]
    assert "There is no environment profile" in after("deleteEnvironmentProfile", expectedRevision=3)[0]
    assert faults(api.send("startRun", agentId=agent["id"], message="Hi")) == [("NOT_READY", "environment.profile")]


def test_a_profile_that_is_unavailable_blocks_the_run_and_says_why(api, model, shared, tmp_path):
    for wrong in ({"readOnlyFolders": [str(shared.data)]}, {"readOnlyFolders": ["/"]}):
        assert faults(api.send("createEnvironmentProfile", id="a", **wrong)) == [("INVALID", "read_only_folders[0]")]
    assert faults(api.send("createEnvironmentProfile", id="a", kind="HOST", network=True)) == [("INVALID", "network")]
    assert faults(api.send("createEnvironmentProfile", id="sandbox")) == [("CONFLICT", "id")]
    assert faults(api.send("deleteEnvironmentProfile", id="host", expectedRevision=1)) == [("INVALID", "id")]

    profile = add_profile(api, readOnlyFolders=[str(tmp_path)])
    agent = api.create(model=model, environment={"profile": profile})
    tmp_path.rmdir()
    reasons = {entry["id"]: entry["unavailable"] for entry in api.query("{ environmentProfiles { id unavailable } }")}
    (problem,) = api.send("startRun", agentId=agent["id"], message="Hi")["problems"]
    assert (problem["code"], reasons[profile] in problem["message"], reasons["host"]) == ("NOT_READY", True, None)


def test_a_secret_is_read_at_the_call_and_never_comes_out(api, model, model_server, shared, tmp_path):
    secret, first, second = unique("secret"), unique("first"), unique("second")
    api.ok("createSecret", id=secret, value=first)
    env = {"NEWEST": {"secret": secret}, "PINNED": {"secret": secret, "version": 1}, "UNITS": "metric"}
    agent = with_shell(api, model, cwd=str(tmp_path), env=env, secrets={"LATER": {"secret": secret, "version": 1}})
    calls = [("shell", {"command": "echo $NEWEST $PINNED $UNITS $LATER | tee seen"})]
    printed = finish_after(
        api, model_server, agent, calls, lambda: api.ok("rotateSecret", id=secret, expectedRevision=1, value=second)
    )
    assert (tmp_path / "seen").read_text() == f"{second} {first} metric\n"
    assert printed == ["***REDACTED*** ***REDACTED*** metric"]
    stored = shared.dump()
    assert (first in stored, second in stored) == (False, False)
    assert {"id": secret, "usedBy": [{"id": agent["id"]}]} in api.query("{ secrets { id usedBy { id } } }")
    assert agent["name"] in api.http.get("/settings/secrets").text

    ahead = api.create(model=model, environment={"secrets": {"A": {"secret": secret, "version": 3}}})
    assert blockers(api, ahead) == [("MISSING_REFERENCE", "environment.secrets.A")]
    gone = finish_after(api, model_server, agent, calls, lambda: api.ok("deleteSecret", id=secret, expectedRevision=2))
    assert gone == [f'The secret "{secret}" does not exist.']
    assert ("MISSING_REFERENCE", "environment.env.NEWEST") in blockers(api, agent)


def test_a_secret_that_an_agent_binds_outlives_its_mcp_server(api, model_server):
    name, headers = unique("mcp"), {"Bound": unique("one"), "Free": unique("two")}
    api.send("createMcpServer", id=name, url=f"{model_server.url}/mcp", headers=headers)  # Saved, though it is down.
    api.create(environment={"env": {"ONE": {"secret": f"mcp.{name}.headers.Bound"}}})
    api.ok("deleteMcpServer", id=name, expectedRevision=1)
    assert [s["id"] for s in api.query("{ secrets { id } }") if name in s["id"]] == [f"mcp.{name}.headers.Bound"]


def test_a_secret_that_an_agent_binds_outlives_the_application_or_provider_that_it_was_made_for(api, model_server):
    name, provider = (
        unique("orders").replace("-", "_"),
        api.add_provider(model_server, apiKey=unique("key"))["provider"],
    )
    headers = {"X-Bound": unique("one"), "X-Free": unique("two")}
    api.ok("createApplication", name=name, description="Orders", url=f"{model_server.url}/orders", headers=headers)
    bound = [f"program.{name}.x-bound", f"provider.{provider}"]
    api.create(environment={"env": {"ONE": {"secret": bound[0]}}, "secrets": {"TWO": {"secret": bound[1]}}})

    api.ok("deleteApplication", name=name, expectedRevision=1)
    api.ok("deleteProvider", id=provider, expectedRevision=1)
    left = [secret["id"] for secret in api.query("{ secrets { id } }")]
    assert [secret for secret in left if name in secret or secret == bound[1]] == bound
