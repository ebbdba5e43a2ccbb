import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import event

from retinue import wiring
from retinue.agents.heads import get_agent
from retinue.agents.versions.versions import live_versions
from retinue.resolver.assessment import assess_with_live
from tests.support import memory
from tests.support.client import faults, results
from tests.support.installation import unique
from tests.support.publishing import BARE, FINISH, at, live_version, publish, publishable, review, try_publish

pytestmark = [pytest.mark.own_catalog, pytest.mark.postgres]


def versions(api, agent):
    nodes = api.agent(agent["id"], "versions { nodes { number revision isLive withdrawnAt } }")["versions"]["nodes"]
    return [(v["number"], v["revision"], "live" if v["isLive"] else v["withdrawnAt"] and "withdrawn") for v in nodes]


def roll_back(api, agent, seen, version):
    return api.send("rollbackAgent", id=agent["id"], expectedVersion=seen, version=version)


def prompt(model_server):
    return model_server.requests[-1].messages[0][1]


def test_every_entry_runs_the_live_version_unless_it_asks_for_another(shared, api, model, model_server):
    agent = publishable(api, model, systemPrompt="First")
    assert api.run(api.ask(agent), "agentVersion") == {"agentVersion": None}
    assert faults(api.send("startRun", agentId=agent["id"], message="Hi", target="LIVE")) == [("NOT_READY", "target")]
    publish(api, agent)
    agent = api.update(publish(api, api.update(agent, systemPrompt="Second")), systemPrompt="Unpublished")

    for target, expected in [
        ({}, ("Second", 2, 2)),
        ({"target": "LIVE"}, ("Second", 2, 2)),
        ({"version": 1}, ("First", 1, 1)),
        ({"target": "HEAD"}, ("Unpublished", None, 3)),
        ({"draft": True}, ("Unpublished", None, 3)),
    ]:
        run = api.run(api.ask(agent, **target), "agentVersion agentRevision")
        assert (prompt(model_server), *run.values()) == expected
        assert api.ok("resolve", "instructions", agentId=agent["id"], **target)["instructions"] == expected[0]
    for target, fault in [
        ({"version": 2**31 - 1}, ("NOT_FOUND", "version")),
        ({"version": 0}, ("NOT_FOUND", "version")),
        ({"version": 1, "draft": True}, ("INVALID", "target")),
    ]:
        assert faults(api.send("resolve", agentId=agent["id"], **target)) == [fault]

    shared.cli("run", agent["id"], "Hi")
    assert prompt(model_server) == "Second"
    model_server.call("delegate", agent=agent["id"], task="Go")
    api.ask(api.create(model=model))
    assert model_server.requests[-2].messages == [("system", "Second"), ("user", "Go")]
    chat = {"message": "Hi", "idempotency_key": unique("chat")}
    assert api.http.post(f"/agents/{agent['id']}/chat", data=chat).status_code == 200
    (latest,) = api.query("query($id: ID) { runs(agentId: $id, first: 1) { nodes { id } } }", id=agent["id"])["nodes"]
    assert api.wait(latest)["instructions"] == "Unpublished"


def test_a_version_keeps_its_skills_presets_and_outside_files_until_they_are_revoked(
    shared, shop, api, model, model_server
):
    stem, preset, folder = unique("knots"), unique("preset"), shared.outside / unique("folder")
    skill, file = f"{stem}-a", folder / "rules.md"
    folder.mkdir()
    file.write_text("Old rules")
    api.ok("createSkill", id=skill, description="Old summary", body="Old body")
    api.ok("createPreset", id=preset, include=[{"name": "look_up"}])
    agent = publishable(
        api,
        model,
        tools={"mode": "SELECTED", "presets": [preset]},
        skills={"mode": "SELECTED", "allowed": [f"{stem}-*"]},
        workspace={"root": str(folder)},
        instructionFiles=[{"path": "rules.md"}],
    )

    def request(**target):
        model_server.call("load_skill", name=skill)
        run = api.ask(agent, **target)
        return model_server.requests[-2].body, results(run)

    publish(api, agent)
    before = request()
    assert (before[1], "Old rules" in json.dumps(before[0])) == (["Old body"], True)

    api.ok("updateSkill", id=skill, expectedRevision=1, description="New summary", body="New body")
    api.ok("createSkill", id=f"{stem}-b", description="Matches the glob")
    api.ok("updatePreset", id=preset, expectedRevision=1, include=[{"name": "refund"}])
    file.write_text("New rules")
    assert request() == before
    sent, loaded = request(target="HEAD")
    assert loaded == ["New body"]
    assert all(text in json.dumps(sent) for text in ("New rules", "New summary", "Matches the glob", "refund"))
    changes = {change["path"]: change for change in review(api, agent)["changes"]}
    assert [path.split(".")[1].partition("[")[0] for path in changes] == [
        "skills",
        "skills",
        "presets",
        "files",
        "tools",
    ]
    assert [("Old" in str(c["before"]), "New" in str(c["after"])) for c in changes.values()][:4:3] == [(True, True)] * 2

    file.unlink()
    assert request() == before
    impact = api.query('{ impact(kind: PROGRAM, name: "look_up", change: DISABLE) { losing { id } } }')
    assert {"id": agent["id"]} in impact["losing"]

    api.switch("SKILL", skill, enabled=False)
    assert "Old" not in json.dumps(request()).replace("Old rules", "")
    api.switch("SKILL", skill, enabled=True)
    assert request() == before
    api.ok("deleteSkill", id=skill, expectedRevision=2)
    api.ok("createSkill", id=skill, description="A namesake", body="Never published")
    assert request() == before
    api.ok("deletePreset", id=preset, expectedRevision=2)
    assert request() == before


def test_grants_and_memory_are_judged_as_they_are_now(api, shop, model, model_server):
    api.switch("PROGRAM", "close_account", restricted=True)
    space = memory.add_space(api)["id"]
    agent = publishable(
        api, model, tools={"mode": "SELECTED", "allowed": ["close_account"]}, memory={"mode": "READ_WRITE"}
    )
    publish(api, agent)

    def live():
        found = api.ok("resolve", "config { memory { mode readSpaces } }", agentId=agent["id"])
        return tuple(found["config"]["memory"].values())

    agent = api.update(agent, tools={"allowed": []}, memory={"mode": "READ_ONLY", "readSpaces": ["self", space]})
    assert live() == ("READ_WRITE", ["self"])
    api.ask(agent)
    assert "close_account" not in model_server.requests[-1].tools
    agent = api.update(agent, memory={"mode": "OFF"})
    assert api.ask(agent)["snapshot"]["memory"]["reads"] == []

    api.update(agent, memory={"mode": "READ_WRITE"})
    model_server.call("memory_remember", text="Bees dance")
    api.ask(agent)
    assert "Bees dance" in memory.texts(api, f"agent:{agent['id']}")


def test_the_hash_of_a_draft_is_that_of_its_head_and_version_and_covers_managed_files(api, model):
    agent = publishable(api, model)
    hashes = [review(api, agent)["configHash"]]
    for text in ("One", "Two"):
        api.ok("editDraft", **at(agent), changes={"workspace": {"files": {"a.md": text}}})
        hashes.append(review(api, agent, draft=True)["configHash"])
    api.ok("saveDraft", id=agent["id"])
    agent = publish(api, api.agent(agent["id"]))

    live = api.agent(agent["id"], "live { configHash document }")["live"]
    assert len(set(hashes)) == 3
    assert hashes[-1] == review(api, agent)["configHash"] == live["configHash"]
    assert live["document"]["workspace"]["files"] == {"a.md": "Two"}


def test_publishing_is_conditional_and_what_is_live_is_not_published_twice(api, model):
    first = publishable(api, model)
    with ThreadPoolExecutor(4) as pool:
        assert {agent["liveVersion"] for agent in pool.map(lambda _: publish(api, first), range(4))} == {1}
    second = api.update(first, systemPrompt="New")
    assert faults(try_publish(api, first)) == [("CONFLICT", "expected_revision")]
    publish(api, api.update(second, systemPrompt=""))

    assert versions(api, first) == [(1, 1, "live")]
    audit = api.query("{ auditLog { nodes { action target } } }")["nodes"]
    assert audit.count({"action": "agent.publish", "target": first["id"]}) == 1


def test_a_rollback_only_moves_the_pointer_and_withdraws_what_it_goes_back_over(api, model, model_server):
    agent = publishable(api, model)
    for text in ("One", "Two", "Three"):
        agent = publish(api, api.update(agent, systemPrompt=text))
    with ThreadPoolExecutor(2) as pool:
        outcomes = sorted(pool.map(lambda _: faults(roll_back(api, agent, 3, 1)), range(2)))
    assert outcomes == [[], [("CONFLICT", "expected_version")]]
    assert faults(roll_back(api, agent, 1, 9)) == [("NOT_FOUND", "version")]

    api.ask(agent)
    assert (prompt(model_server), api.agent(agent["id"])["revision"]) == ("One", agent["revision"])
    assert versions(api, agent) == [(3, 4, "withdrawn"), (2, 3, "withdrawn"), (1, 2, "live")]
    roll_back(api, agent, 1, 2)
    publish(api, agent)
    assert versions(api, agent) == [(4, 4, "live"), (3, 4, "withdrawn"), (2, 3, None), (1, 2, None)]


def test_an_editor_cannot_roll_back_to_what_only_an_admin_may_set(server, api, model):
    editor, secret = server.user("editor"), unique("secret")
    api.ok("createSecret", id=secret, value="hush")
    agent = publish(api, publishable(api, model, environment={"secrets": {"key": {"secret": secret}}}))
    assert f"Secrets: {secret}" in api.agent(agent["id"], "shared")["shared"]
    agent = api.try_update(agent, resetFields=["environment.secrets"])["agent"]
    assert {"id": secret, "usedBy": [{"id": agent["id"]}]} in api.query("{ secrets { id usedBy { id } } }")
    publish(editor, agent)

    assert faults(roll_back(editor, agent, 2, 1)) == [("FORBIDDEN", "environment.secrets.key")]
    assert faults(roll_back(api, agent, 2, 1)) == faults(roll_back(editor, agent, 1, 2)) == []


def test_a_versions_route_never_runs_an_unpublished_sub_agent(api, model, model_server):
    def forwarded():
        model_server.requests.clear()
        model_server.call("forward_request")
        api.ask(parent)
        return [request.messages[0][1].split()[0] for request in model_server.requests if "finish" in request.tools]

    sub = api.update(publish(api, publishable(api, model, systemPrompt="Live", finish=FINISH)), systemPrompt="Head")
    parent = publish(api, publishable(api, model, routes={"go": {"agent": sub["id"]}}))
    assert set(forwarded()) == {"Live"}
    api.ok("deleteAgent", **at(sub))
    api.ok("createAgent", id=sub["id"], name="Namesake", changes={"model": model, "finish": FINISH})
    assert forwarded() == []


def test_deleting_an_agent_deletes_its_versions(api, model):
    agent = publish(api, publishable(api, model))
    assert "1 published version" in api.agent(agent["id"], "deletion { owned }")["deletion"]["owned"]
    api.ok("deleteAgent", **at(agent))
    api.ok("createAgent", id=agent["id"], name="Again", changes=BARE)
    assert (live_version(api, agent), versions(api, agent)) == (None, [])


def test_the_readiness_of_many_published_agents_takes_as_many_queries_as_that_of_one(shared, api, model):
    sub = publish(api, publishable(api, model, finish=FINISH))
    changes = {"tools": {"mode": "SELECTED", "allowed": ["calculator"]}, "routes": {"go": {"agent": sub["id"]}}}
    ids = [publish(api, publishable(api, model, **changes))["id"] for _ in range(3)]
    with shared.database() as database, database.reading() as session:
        agents, queries = [get_agent(session, wiring.operator(session), name) for name in ids], []
        event.listen(session.connection(), "before_cursor_execute", lambda *arguments: queries.append(arguments))

        def count(some):
            queries.clear()
            assess_with_live(session, some)
            return len(queries)

        count(agents)  # Loads the catalog.
        assert count(agents) == count(agents[:1])


def test_the_live_versions_of_many_agents_take_one_query(shared, api, model):
    ids = [publish(api, publishable(api, model))["id"] for _ in range(2)] + ["general"]
    with shared.database() as database, database.reading() as session:
        agents, queries = [get_agent(session, wiring.operator(session), name) for name in ids], []
        event.listen(session.connection(), "before_cursor_execute", lambda *arguments: queries.append(arguments))
        assert [version and version.number for version in live_versions(session, agents)] == [1, 1, None]
        assert len(queries) == 1
