import re
from contextlib import closing

import pytest

from retinue.agents import created_by_agents
from retinue.agents.heads import get_agent
from retinue.conversations.content import Content
from retinue.core.actor import Entry, as_agent, entering
from retinue.core.problems import Refused
from retinue.documents.kinds import KINDS
from retinue.resolver.resolution import Selection
from retinue.runtime.attempt.attempt import load_attempt
from retinue.runtime.records import run_by_id
from retinue.runtime.start.accept import RunRequest, accept_run
from retinue.runtime.tools.permissions import permission_tools
from retinue.serving.routes import PUBLIC_ROUTES
from retinue.web.routes import ROUTES
from retinue.wiring import operator
from tests.auth.open_routes import OPEN_PATHS, let_in
from tests.support.acting import empty_inbox_afterwards, key_of, proposals, try_create
from tests.support.client import READINESS, Client, faults, results
from tests.support.environments import add_profile, add_project, finish_after
from tests.support.installation import unique
from tests.support.operations import Sender, fields
from tests.support.publishing import publish, publishable

pytestmark = pytest.mark.usefixtures(empty_inbox_afterwards.__name__)

ALL_FLAGS = {"createAgents": True, "createSkills": True, "proposeSecrets": True}
NEW_AGENT = {"name": "Scout", "description": "Looks.", "system_prompt": "Look."}


def answered(client, keyword, agent_id):
    """The root fields that are not refused as FORBIDDEN, when they name the agent wherever they can."""

    def choose(name):
        return "Agent" if name == "kind" else agent_id

    with closing(Sender(client.url, client.token)) as sender:
        return {field.name for field in fields(keyword) if field.send(sender, choose).codes != {"FORBIDDEN"}}


def endpoints(routes, prefix=""):
    for route in routes:
        yield from endpoints(getattr(route, "routes", ()), prefix + route.path)
        yield from ((prefix + route.path, method) for method in getattr(route, "methods", ()) if method != "HEAD")


def test_an_agent_without_a_permission_is_refused_on_every_route(api, model):
    published = publish(api, publishable(api, model, publish={"a2a": {"enabled": True}}))
    agent = api.agent(published["id"])
    key, itself = key_of(api, agent), agent["id"]
    for_any_key = {
        "agentSchema",
        "documentSchema",
        "secretProposals",
        "task",
        "tasks",
    }  # The last three show only its own.
    assert answered(key, "query", itself) == {"agent", "document", *for_any_key}
    assert answered(key, "query", "general") == for_any_key
    assert answered(key, "mutation", itself) == {"fetchSecret", "proposeSecret"}
    assert answered(key, "subscription", itself) == set()

    routes = list(endpoints(ROUTES))
    answers = {route: key.http.request(route[1], re.sub(r"{.*?}", itself, route[0])) for route in routes}
    assert let_in(answers) == OPEN_PATHS
    assert api.agent(itself) == agent
    stranger = Client(api.url)
    for path, method in endpoints(PUBLIC_ROUTES):
        url = re.sub(r"{.*?}", itself, path)
        answer, to_anyone = (client.http.request(method, url, json={}) for client in (key, stranger))
        assert (path, answer.status_code) == (path, to_anyone.status_code)
    others = [kind for kind in KINDS if "errors" not in key.post(f'{{ document(kind: "{kind}", id: "general") }}')]
    assert others == []

    agent = api.update(agent, permissions={"createSkills": True})
    assert answered(key, "mutation", itself) == {"fetchSecret", "proposeSecret", "createSkill"}
    agent = api.update(agent, permissions={"createSkills": False, "assignTasks": True})
    assert answered(key, "mutation", "nobody") == {"fetchSecret", "proposeSecret", "assignTask", "cancelTask"}
    api.update(agent, permissions={"assignTasks": False, "createAgents": True})
    assert answered(key, "mutation", itself) == {"fetchSecret", "proposeSecret", "createAgent"}


def test_only_an_admin_widens_permissions_and_a_flag_that_is_taken_is_gone_at_once(server, api, agent):
    editor, key = server.user("editor"), key_of(api, agent)
    assert faults(editor.try_update(agent, {"permissions": {"createAgents": True}})) == [
        ("FORBIDDEN", "permissions.create_agents")
    ]
    agent = api.update(agent, permissions={"createAgents": True})
    assert try_create(key)["problems"] == []
    assert faults(editor.send("duplicateAgent", id=agent["id"])) == [("FORBIDDEN", "permissions.create_agents")]

    agent = editor.update(agent, permissions={"createAgents": False, "trust": "LOW_TRUST"})
    assert faults(try_create(key)) == [("FORBIDDEN", None)]
    restored = editor.send("restoreRevision", id=agent["id"], expectedRevision=agent["revision"], revision=2)
    assert [path for _, path in faults(restored)] == [
        f"permissions.{f}" for f in ("create_agents", "trust", "projects")
    ]


def test_an_agent_with_create_agents_cannot_make_a_stronger_one(api, shared, model, model_server):
    project, _ = add_project(api, shared.folder)
    secret, skill = unique("s"), unique("guarded")
    api.ok("createSecret", id=secret, value=unique("value"))
    api.ok("createSkill", id=skill, description="For few.")
    api.switch("SKILL", skill, restricted=True)
    maker = api.create(
        model=model,
        tools={"mode": "SELECTED", "allowed": ["calculator", "current_time"], "disabled": ["current_time"]},
        skills={"mode": "SELECTED", "allowed": [skill]},
        mcp={"mode": "NONE"},
        budget={"rounds": 4},
        environment={"project": project, "secrets": {"LEDGER": {"secret": secret}}},
        permissions={"createAgents": True},
    )
    key = key_of(api, maker)
    stronger = try_create(
        key,
        tools={"mode": "ALL", "disabled": []},
        environment={"secrets": {"LEDGER": {"secret": secret}}},
        adapter={"type": "PROCESS"},
        budget={"rounds": 5},
        permissions={"createSkills": True},
    )
    paths = "tools.mode tools.disabled environment.secrets adapter.type budget.rounds permissions.create_skills"
    assert faults(stronger) == [("FORBIDDEN", path) for path in paths.split()]
    assert faults(key.send("createAgent", name="Helper", id="billing")) == [("FORBIDDEN", "id")]

    made = try_create(key, permissions={"createAgents": True})["agent"]
    assert (made["id"], made["document"]["environment"]) == (f"{maker['id']}-helper", {"project": project})
    assert made["document"]["profile"] == {"reports_to": maker["id"]}
    api.ask(maker), api.ask(made)
    assert [list(request.tools) for request in model_server.requests] == [
        ["calculator", "load_skill", "read_skill_file", "create_agent"],
        ["calculator", "create_agent"],
    ]
    assert faults(key.try_update(made, {"description": "Mine"})) == [("FORBIDDEN", None)]
    assert api.agent(made["id"], "updatedBy")["updatedBy"].startswith(f"{maker['id']} (key ")

    below = try_create(key_of(api, made))["agent"]
    api.update(maker, tools={"allowed": []})
    assert faults(api.send("startRun", agentId=made["id"], message="Hi")) == [("NOT_READY", "tools.allowed")]
    assert faults(api.agent(below["id"])["readiness"]["blockers"]) == [("FORBIDDEN", None)]
    api.update(made, tools={"allowed": ["calculator"]})
    assert api.agent(made["id"])["readiness"]["ready"]
    assert faults(api.agent(below["id"])["readiness"]["blockers"]) == [("FORBIDDEN", "tools.allowed")]


@pytest.mark.postgres
def test_a_family_of_made_agents_has_a_size_and_a_retry_makes_nothing_twice(api, shared, model, monkeypatch):
    maker = api.create(model=model, permissions={"createAgents": True})
    key = key_of(api, maker)
    fields = {"name": "Helper", "changes": {"permissions": {"createAgents": True}}, "idempotencyKey": "one"}
    first, again = (key.ok("createAgent", "agent { id }", **fields)["agent"] for _ in range(2))
    assert first == again
    monkeypatch.setattr(created_by_agents, "MAX_MADE", 2)
    with shared.database() as database, database.writing() as session:
        made = get_agent(session, operator(session), first["id"])
        itself = as_agent(made.key, made.id, "test")
        created_by_agents.create_agent(session, itself, "Second")
        with pytest.raises(Refused, match="at most 2 agents"):
            created_by_agents.create_agent(session, itself, "Third")


def test_a_model_creates_and_proposes_under_the_same_rules(api, model, model_server):
    maker = api.create(model=model, permissions=ALL_FLAGS, tools={"mode": "NONE"})
    skill, secret, value = unique("notes"), unique("s"), unique("told")
    api.ok("createSecret", id=unique("s"), value=value)
    calls = [
        ("create_agent", NEW_AGENT | {"system_prompt": f"Use {value}."}),
        ("create_agent", NEW_AGENT | {"config": {"tools": {"mode": "all"}}}),
        ("create_skill", {"name": skill, "description": "What I learned.", "body": "Measure twice."}),
        ("propose_secret", {"secret": secret, "reason": "To push.", "variable": "GIT_TOKEN"}),
    ]
    model_server.reply("", calls=calls)
    made, refused, *_ = results(api.ask(maker))
    assert (made, refused.partition(":")[0]) == (f"Created the agent {maker['id']}-scout.", "tools.mode")
    assert api.agent(f"{maker['id']}-scout")["document"]["system_prompt"] == "Use ***REDACTED***."
    assert [(p["secret"], p["needsValue"]) for p in proposals(api, maker)] == [(secret, True)]
    api.ask(maker), api.ask(api.create(model=model))
    assert [skill in request.text for request in model_server.requests[-2:]] == [True, False]
    assert not {"create_agent", "create_skill", "propose_secret"} & model_server.requests[-1].tools.keys()

    (late,) = finish_after(
        api, model_server, maker, calls[:1], lambda: api.update(maker, permissions={"createAgents": False})
    )
    assert "permissions.create_agents is off" in late


def test_a_run_lends_no_flag_to_its_caller_or_to_the_public(api, shared, model, model_server):
    maker = publishable(api, model, permissions=ALL_FLAGS)
    caller = api.create(model=model, tools={"mode": "SELECTED", "allowed": ["delegate"]})
    model_server.reply("", calls=[("delegate", {"agent": maker["id"], "task": "Make a scout."})])
    model_server.reply("", calls=[("create_agent", NEW_AGENT)])
    (child,) = api.ask(caller)["childIds"]
    assert results(api.run({"id": child})) == [
        "The run that delegated this one does not have permissions.create_agents."
    ]

    publish(api, maker)
    with shared.database() as database, database.writing() as session:
        offered = []
        for actor in (
            entering(Entry.HEARTBEAT, "heartbeat", "Heartbeat"),
            entering(Entry.WIDGET, "visitor", "Visitor"),
        ):
            run, _ = accept_run(session, actor, RunRequest(Content.of("Hi"), Selection(maker["id"])), None)
            offered.append(
                [tool.name for tool in permission_tools(load_attempt(session, None, run_by_id(session, run.id)))]
            )
        session.rollback()
    assert offered == [["create_agent", "create_skill", "propose_secret"], []]


def test_low_trust_fails_closed(api, shared, model):
    def blockers(agent):
        return [path for _, path in faults(api.agent(agent["id"], READINESS)["readiness"]["blockers"])]

    secret, (project, folder), profile = unique("s"), add_project(api, shared.outside), add_profile(api)
    api.ok("createSecret", id=secret, value=unique("value"))
    agent = api.create(
        model=model, permissions=ALL_FLAGS | {"trust": "LOW_TRUST"}, environment={"secrets": {"A": {"secret": secret}}}
    )
    key, flags = (
        key_of(api, agent),
        [f"permissions.{flag}" for flag in ("create_agents", "create_skills", "propose_secrets")],
    )
    assert blockers(agent) == ["permissions.projects", "environment.profile", *flags]
    assert {code for code, _ in faults(api.send("startRun", agentId=agent["id"], message="Hi"))} == {"NOT_READY"}
    assert answered(key, "mutation", agent["id"]) == set()
    assert faults(api.try_update(agent, {"environment": {"env": {"API_TOKEN": "inline"}}})) == [
        ("INVALID", "environment.env.API_TOKEN")
    ]

    agent = api.update(agent, permissions=dict.fromkeys(ALL_FLAGS, False) | {"projects": [project]})
    assert blockers(agent) == ["environment.project", "environment.profile"]
    agent = api.update(agent, environment={"project": project, "profile": profile})
    assert api.ask(agent)["status"] == "SUCCEEDED"
    assert key.send("fetchSecret", alias="A")["problems"] == []

    other, _ = add_project(api, shared.outside)
    memory = {"mode": "READ_ONLY", "readSpaces": [f"project:{other}"]}
    agent = api.update(agent, workspace={"root": str(folder)}, memory=memory)
    api.ok("updateEnvironmentProfile", id=profile, expectedRevision=1, kind="HOST")
    assert blockers(agent) == ["memory.read_spaces", "environment.profile", "workspace.root"]
