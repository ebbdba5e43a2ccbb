"""Adapters do an agent's work."""

import json
import sys
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlmodel import select

from retinue.agents.heads import get_agent
from retinue.agents.spending import Amount, standings
from retinue.conversations.content import Content
from retinue.core.actor import Entry, entering
from retinue.core.crypto.sealing import REDACTED
from retinue.resolver.resolution import Selection
from retinue.runtime.adapters.outlet import Scrubber
from retinue.runtime.start.accept import RunRequest, accept_run
from retinue.runtime.tables import Pause, Run
from retinue.wiring import operator
from tests.support.adapters import (
    ACP,
    expect_nothing_left,
    http_service,
    is_alive,
    shell,
    starts,
    variables,
    with_adapter,
)
from tests.support.client import Client, data_of, faults, kinds, results
from tests.support.environments import add_profile, add_project
from tests.support.installation import eventually, unique
from tests.support.publishing import BARE, publish

GIVEN = {"PATH", "HOME", "LANG", "SERVICE_KEY", "UNITS"} | {
    f"RETINUE_{name}" for name in ("RUN_ID", "CONVERSATION_ID", "AGENT_ID", "URL", "TOKEN", "FILES")
}


@pytest.fixture
def service():
    with http_service() as service:
        yield service


@pytest.fixture
def env(api):
    """Variables. The secret's value is `value-of-` and its name."""
    name = unique("key")
    api.ok("createSecret", id=name, value=f"value-of-{name}")
    return {"UNITS": "metric", "SERVICE_KEY": {"secret": name}}


def working_in(api, folder, adapter, env=None, **changes):
    folder.mkdir(exist_ok=True)
    return with_adapter(api, adapter, environment={"cwd": str(folder), "env": env or {}}, **changes)


def leave_one_second(installation, run):
    """Of a paused run's 600."""
    with installation.database() as database, database.writing() as session:
        paused_at = session.exec(select(Pause.created_at).where(Pause.run_id == run["id"])).one()
        session.exec(select(Run).where(Run.id == run["id"])).one().started_at = paused_at - timedelta(seconds=599)


@pytest.mark.parametrize("kind", ["process", "http", "acp"])
def test_each_adapter_completes_fails_times_out_and_is_cancelled_leaving_nothing(
    shared, api, env, service, tmp_path, kind
):
    adapter = {"process": shell(), "http": service.adapter, "acp": ACP}[kind]
    folders = [tmp_path / name for name in ("done", "failed", "late", "cancelled")]
    logged = len(shared.servers[0].output)

    def start(folder, message, **changes):
        if kind == "http":
            return api.start(with_adapter(api, adapter, environment={"env": env}, **changes), message)
        return api.start(working_in(api, folder, adapter, env, **changes), message)

    def posted(run, event):
        return [e["data"] for e in service.events if (e["type"], e["data"]["run_id"]) == (event, run["id"])]

    cancelled = start(folders[3], "hang")
    eventually(lambda: posted(cancelled, "run.started") or "text_delta" in kinds(api.run(cancelled)))
    assert all(is_alive(pid) for pids in starts(folders[3]) for pid in pids)
    api.ok("cancelRun", id=cancelled["id"])
    if kind == "acp":  # Its start may take any time, so the clock is set forward while it waits for an approval.
        late = start(folders[2], "ask hang", budget={"seconds": 600})
        api.until(late, "paused")
        leave_one_second(shared, late)
        api.answer(api.run(late))
    else:
        late = start(folders[2], "hang", budget={"seconds": 3})
    done, failed, late, cancelled = map(api.wait, [start(folders[0], "go"), start(folders[1], "fail"), late, cancelled])

    assert (done["status"], done["output"]) == ("SUCCEEDED", f"Done with {REDACTED}")
    assert (done["inputTokens"], done["outputTokens"], Decimal(done["cost"])) == (20, 10, Decimal("0.25"))
    assert kinds(done) == ["user_message", "started", "message", "finished"]
    assert data_of(done, "started") == [{"model": f"{kind} adapter"}]
    assert (failed["status"], failed["problem"]["code"]) == ("FAILED", "UNAVAILABLE")
    assert f"No luck with {REDACTED}" in failed["problem"]["message"]
    assert (late["status"], faults([late["problem"]])) == ("FAILED", [("LIMIT_EXCEEDED", "budget.seconds")])
    assert cancelled["status"] == "CANCELLED"
    with shared.database() as database, database.reading() as session:
        key = get_agent(session, operator(session), done["agentId"]).key
        assert standings(session, [key])[key].spent == Amount(30, 250_000)
    value = f"value-of-{env['SERVICE_KEY']['secret']}"
    assert value not in json.dumps([done, failed, late, cancelled])
    if kind == "http":
        assert posted(done, "run.started")[0]["env"] == {"UNITS": "metric", "SERVICE_KEY": value}
        eventually(lambda: posted(late, "run.stopped") and posted(cancelled, "run.stopped"))
        assert not posted(done, "run.stopped")
        return
    assert [data_of(run, "message")[-1]["text"] for run in (late, cancelled)] == ["Working."] * 2
    for folder in folders:
        expect_nothing_left(folder)
        assert variables(folder).keys() == GIVEN
        assert variables(folder)["SERVICE_KEY"] == value
    assert "Traceback" not in shared.servers[0].output[logged:]


def test_a_command_gets_instructions_pinned_skills_history_and_extra_keys_as_files(api, tmp_path):
    skill = unique("jam")
    files = [{"path": "notes/pectin.md", "text": "Use apples."}]
    api.ok("createSkill", id=skill, description="Making: jam", body="Boil it.")
    api.ok("updateSkill", id=skill, expectedRevision=1, files=files)
    api.ok("updateSkill", id=skill, expectedRevision=2, body="Not pinned.")
    skills = {"mode": "SELECTED", "allowed": [skill], "pins": {skill: 2}}
    agent = working_in(api, tmp_path, shell(flavour={"of": ["plum"]}), systemPrompt="Be brief.", skills=skills)
    first = api.ask(agent, "First")
    (tmp_path / "files").rename(tmp_path / "earlier")

    run = api.ask(agent, "Second", conversationId=first["conversationId"])

    given = tmp_path / "files"
    assert (given / "instructions.md").read_text() == run["instructions"]
    assert run["instructions"].startswith("Be brief.")
    assert "load_skill" not in run["instructions"]
    assert [path.name for path in (given / "skills").iterdir()] == [skill]
    manifest = f"---\nname: {skill}\ndescription: 'Making: jam'\n---\n\nBoil it.\n"
    assert (given / "skills" / skill / "SKILL.md").read_text() == manifest
    assert (given / "skills" / skill / "notes/pectin.md").read_text() == "Use apples."
    assert json.loads((given / "config.json").read_text()) == {"flavour": {"of": ["plum"]}}
    history = [{"role": "user", "text": "First"}, {"role": "assistant", "text": "Done with"}]
    assert json.loads((given / "history.json").read_text()) == history
    assert run["snapshot"]["model"] is None
    assert run["snapshot"]["offer_size"] == {"tools": 0, "skills": 1, "servers": 0}


@pytest.mark.skipif(sys.platform != "linux", reason="Bubblewrap is for Linux")
def test_a_command_runs_in_its_sandbox_in_the_projects_folder(api, tmp_path):
    project, folder = add_project(api, tmp_path)
    (tmp_path / "beside").write_text("Not for it")
    script = f'cat "$RETINUE_FILES/instructions.md"; test -e {tmp_path}/beside || echo " Hidden."; cat > task'
    environment = {"project": project, "profile": add_profile(api)}
    agent = with_adapter(api, shell(script), environment=environment, systemPrompt="Seen.")

    assert agent["readiness"]["blockers"] == []
    assert api.ask(agent, "Sort the plums")["output"] == "Seen. Hidden."
    assert (folder / "task").read_text() == "Sort the plums"


def test_output_is_bounded_and_silence_is_an_answer(api):
    endless, noisy, silent = (api.ask(with_adapter(api, shell(script))) for script in ("yes", "yes >&2", ":"))

    assert "1,000,000 characters" in endless["problem"]["message"]
    assert "64 MiB" in noisy["problem"]["message"]
    assert silent["output"] == "(No output.)"


@given(st.lists(st.sampled_from(["abab-key", "abab-key-2", "ab", "-2", " "])), st.integers(1, 9))
def test_a_secret_is_taken_out_however_the_stream_is_cut(words, size):
    text, scrubber = "".join(words), Scrubber()
    scrubber.add(["abab-key", "abab-key-2"])

    streamed = "".join(scrubber.feed(text[at : at + size]) for at in range(0, len(text), size)) + scrubber.flush()

    assert streamed == scrubber.text(text)


def test_a_run_token_acts_as_the_agent_until_the_run_ends_and_shows_nowhere(shared, api, env, tmp_path):
    script = 'cat /proc/$$/environ > env; echo "Mine is $RETINUE_TOKEN."; sleep 600'
    environment = {"cwd": str(tmp_path), "secrets": {"LEDGER": env["SERVICE_KEY"]}}
    agent = with_adapter(api, shell(script), environment=environment)
    run = api.start(agent)
    assert api.until(run, "text_delta")["data"]["text"].strip() == f"Mine is {REDACTED}."
    given = variables(tmp_path)

    with closing(Client(given["RETINUE_URL"], given["RETINUE_TOKEN"])) as itself:
        assert itself.ok("fetchSecret", "value", alias="LEDGER")["value"].startswith("value-of-")
        assert faults(itself.send("cancelRun", id=run["id"]))[0][0] == "FORBIDDEN"
        assert api.agent(agent["id"], "apiKeys { id }") == {"apiKeys": []}
        assert given["RETINUE_TOKEN"] not in shared.dump()
        api.ok("cancelRun", id=run["id"])
        assert itself.http.post("/graphql", json={"query": "{ me { id } }"}).status_code == 401


def test_a_strangers_run_and_a_delegated_one_get_no_token_and_rules_above_stop_delegation(
    shared, api, model, model_server
):
    agent = publish(api, with_adapter(api, shell('echo "Token: ${RETINUE_TOKEN:+yes}."'), **BARE))
    with shared.database() as database, database.writing() as session:
        runs = [
            {"id": accept_run(session, entering(entry, "caller", "A caller"), request, None)[0].id}
            for entry in (Entry.WIDGET, Entry.HEARTBEAT)
            for request in [RunRequest(Content.of("Hi"), Selection(agent["id"]))]
        ]
    told = []
    for disabled in ([], ["shell"]):
        model_server.reply("", calls=[("delegate", {"agent": agent["id"], "task": "Hi"})])
        tools = {"mode": "SELECTED", "allowed": ["delegate"], "disabled": disabled}
        told += results(api.ask(api.create(model=model, tools=tools)))

    assert [api.wait(run)["output"] for run in runs] == ["Token: .", "Token: yes."]
    assert "Token: ." in told[0]
    assert "can't enforce the tool rules" in told[1]


def test_a_service_is_reached_only_as_the_outbound_policy_allows_and_must_answer_in_form(shared, api, service):
    bearer = unique("bearer")
    config = service.adapter["config"] | {"token": bearer}
    agent = with_adapter(api, {"type": "HTTP", "config": config}, systemPrompt="Be brief.")

    babbled = api.ask(agent, "babble")
    public_only = agent["document"]["adapter"]["config"] | {"allow_private": False}
    refused = api.ask(api.update(agent, adapter={"config": public_only}))

    assert "output: Field required" in babbled["problem"]["message"]
    assert "is not a public address" in refused["problem"]["message"]
    (event,) = service.events
    assert event["authorization"] == f"Bearer {bearer}"
    assert event["data"]["files"] == {"instructions.md": "Be brief.", "history.json": "[]", "config.json": "{}"}
    stored = shared.dump()
    assert not any(secret in stored for secret in (bearer, service.secret, event["data"]["token"]))


def test_an_acp_agents_calls_are_events_and_its_questions_approvals(api, env, tmp_path):
    agent = working_in(api, tmp_path, shell("echo Earlier"), env, systemPrompt="Be brief.")
    first = api.ask(agent, "Before")
    agent = api.update(agent, adapter=ACP | {"config": ACP["config"] | {"auth_method": "api-key", "mode": "plan"}})

    run = api.ask(agent, "ask ask", conversationId=first["conversationId"])
    (pause,) = run["pauses"]
    assert (run["status"], pause["kind"], pause["tool"]) == ("PAUSED", "APPROVAL", "execute")
    assert pause["arguments"] == {"title": "Run", "input": {"command": f"deploy {REDACTED}"}}
    run = api.answer(api.answer(run), approve=False)

    asking = ["message", "tool_call", "paused", "resumed", "tool_result"]
    assert kinds(run) == ["user_message", "started", *asking, *asking, "message", "finished"]
    outcomes = [(data["text"], data["is_error"]) for data in data_of(run, "tool_result")]
    assert outcomes == [("allow_once", False), ("reject_once", True)]
    assert (run["output"], len(starts(tmp_path))) == (f"Done with {REDACTED}", 1)
    seen = json.loads((tmp_path / "seen.json").read_text())
    instructions, history, message = seen.pop("prompt")
    assert seen == {"auth": "api-key", "mode": "plan"}
    assert ("Be brief." in instructions, "Earlier" in history, message) == (True, True, "ask ask")


def test_an_acp_agent_may_have_config_options_message_ids_and_a_running_total(api, tmp_path):
    config = ACP["config"] | {"args": [*ACP["config"]["args"], "--options"], "mode": "plan"}

    run = api.ask(working_in(api, tmp_path, ACP | {"config": config}), "muse")

    assert (run["problem"], run["output"]) == (None, "Let me see.\n\nWell. Done with")
    assert json.loads((tmp_path / "seen.json").read_text())["manner"] == "plan"
    assert (run["inputTokens"], run["outputTokens"]) == (45, 25)


def test_a_delegated_adapter_outlives_its_parents_pause_and_is_ended_while_it_waits(api, model, model_server, tmp_path):
    child = working_in(api, tmp_path, ACP)
    model_server.reply("", calls=[("delegate", {"agent": child["id"], "task": "ask ask"})])
    run = api.answer(api.ask(api.create(model=model, tools={"mode": "SELECTED", "allowed": ["delegate"]})))

    assert [(pause["kind"], pause["open"]) for pause in run["pauses"]] == [("APPROVAL", False), ("APPROVAL", True)]
    (pids,) = starts(tmp_path)
    assert all(map(is_alive, pids))
    api.ok("cancelRun", id=run["id"])
    expect_nothing_left(tmp_path)


def test_a_command_that_is_no_acp_agent_fails_with_what_it_said(api):
    run = api.ask(with_adapter(api, shell("echo Usage; echo 'No such flag' >&2; exit 2") | {"type": "ACP"}))

    said = "The adapter ended with exit status 2 before it had answered.\nStandard error:\nNo such flag"
    assert run["problem"]["message"] == said


@pytest.mark.postgres
def test_an_approval_reaches_the_adapter_from_any_server_and_a_dead_server_leaves_the_outcome_unknown(
    installation, tmp_path
):
    """No server has a model."""
    first = installation.serve()
    shouter = first.api.create(adapter={"type": "PROCESS", "config": {"command": "tr", "args": ["a-z", "A-Z"]}})
    assert installation.cli("run", shouter["id"], "by a command").strip() == "BY A COMMAND"
    asking, working = tmp_path / "asking", tmp_path / "working"
    asks = first.api.ask(working_in(first.api, asking, ACP), "ask ask")
    works = first.api.start(working_in(first.api, working, shell()), "hang")
    eventually(lambda: starts(working))
    api = installation.serve().api
    asks = api.answer(asks)
    assert (results(asks), len(starts(asking))) == (["allow_once"], 1)

    first.kill()

    expect_nothing_left(asking)
    expect_nothing_left(working)
    api.until(works, "paused")
    asks, works = api.answer(asks), api.run(works)
    assert [run["pauses"][-1]["kind"] for run in (asks, works)] == ["OUTCOME_UNKNOWN"] * 2
    with closing(Client(api.url, variables(working)["RETINUE_TOKEN"])) as stale:
        assert stale.http.post("/graphql", json={"query": "{ me { id } }"}).status_code == 401
    assert "It was not started again" in api.answer(asks, approve=False)["problem"]["message"]
    assert (len(starts(asking)), len(starts(working))) == (1, 1)
    api.ok("answerPause", id=works["pauses"][-1]["id"], approve=True)
    eventually(lambda: len(starts(working)) == 2)
    installation.servers[1].stop()
    expect_nothing_left(working)


def test_an_adapter_runs_under_a_ceiling_by_what_it_reports_and_not_if_it_reports_nothing(api):
    def refused(agent):
        return faults(api.send("startRun", agentId=agent["id"], message="Hi"))

    reporting = shell("""echo 'retinue-usage: {"input_tokens": 20, "cost": 0.6}' >&2""")
    agent = with_adapter(api, reporting, budget={"monthlyCost": "1"})
    assert faults(agent["readiness"]["warnings"]) == [("LIMIT_EXCEEDED", "budget.monthly_cost")]
    assert [api.ask(agent)["status"] for _ in range(2)] == ["SUCCEEDED"] * 2
    assert refused(agent) == [("LIMIT_EXCEEDED", "budget.monthly_cost")]

    uncosted = shell("""echo 'retinue-usage: {"input_tokens": 20}' >&2""")
    agent = api.update(agent, adapter=uncosted, budget={"monthlyCost": "100", "monthlyTokens": 1000})
    assert api.ask(agent)["status"] == "SUCCEEDED"
    assert refused(agent) == [("NOT_READY", "budget.monthly_cost")]
    assert api.ask(api.update(agent, adapter=reporting))["status"] == "SUCCEEDED"


def test_a_run_token_ends_with_a_run_that_succeeds_or_fails(api, tmp_path):
    agent = working_in(api, tmp_path, shell())
    for message, status in (("go", "SUCCEEDED"), ("fail", "FAILED")):
        assert api.ask(agent, message)["status"] == status
        with closing(Client(api.url, variables(tmp_path)["RETINUE_TOKEN"])) as stale:
            assert stale.http.post("/graphql", json={"query": "{ __typename }"}).status_code == 401
