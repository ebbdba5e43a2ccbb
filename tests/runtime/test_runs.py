import json
from decimal import Decimal

import pytest

from tests.support.client import data_of, faults, kinds
from tests.support.installation import eventually, unique
from tests.support.model_server import ANSWER

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}

pytestmark = pytest.mark.postgres


def test_an_agent_with_only_a_name_answers_on_the_first_provider(installation, model_server):
    api = installation.serve().api
    agent = api.create("Helper")
    assert faults(agent["readiness"]["blockers"]) == [("NOT_READY", "model")]

    api.add_provider(model_server, makeDefault=None)
    run = api.ask(agent, "Hello?")

    assert (run["status"], run["output"], run["agentRevision"]) == ("SUCCEEDED", ANSWER, 1)
    assert kinds(run) == ["user_message", "started", "message", "finished"]
    assert [request.messages for request in model_server.requests] == [[("user", "Hello?")]]
    assert api.ask()["agentId"] == "general"


def test_a_subscriber_sees_text_before_the_end_and_resumes_after_a_drop(api, agent, model_server):
    gate = model_server.hold("One two three")
    run = api.start(agent)
    delta = api.until(run, "text_delta")
    assert delta["data"] == {"text": "One"}

    with api.events(run, after=delta["sequence"]) as events:
        gate.set()
        rest = [event for event in events if event["kind"] != "text_delta"]

    assert [event["kind"] for event in rest] == ["message", "finished"]
    assert rest[0]["data"]["text"] == "One two three"
    assert "text_delta" not in kinds(api.run(run))


def test_a_conversation_shows_the_model_its_earlier_turns_but_not_failed_ones(api, agent, model_server):
    model_server.reply("First answer")
    model_server.reply("No", status=400)
    first = api.ask(agent, "One")
    assert api.ask(None, "Lost", conversationId=first["conversationId"])["status"] == "FAILED"
    api.ask(None, "Two", conversationId=first["conversationId"])

    assert model_server.requests[-1].messages == [("user", "One"), ("assistant", "First answer"), ("user", "Two")]


def test_another_agent_starts_clean_and_drops_the_conversations_overrides(api, agent, model, model_server):
    conversation = api.ask(agent, "One", conversationOverrides={"systemPrompt": "Sticky"})["conversationId"]
    api.ask(agent, "Two", conversationId=conversation)
    api.ask(api.create(model=model), "Three", conversationId=conversation)

    assert model_server.requests[1].messages[0] == ("system", "Sticky")
    assert model_server.requests[2].messages == [("user", "Three")]


def test_a_conversation_has_one_unfinished_run_and_one_owner(server, api, agent, model_server):
    model_server.hold()
    conversation = api.start(agent)["conversationId"]

    assert faults(api.send("startRun", conversationId=conversation, message="Again")) == [
        ("CONFLICT", "conversation_id")
    ]
    outsider = server.user("editor")
    assert faults(outsider.send("startRun", conversationId=conversation, message="Me")) == [
        ("FORBIDDEN", "conversation_id")
    ]


def test_a_retried_start_makes_one_run(api, agent, model_server):
    key = unique("key")
    assert api.ask(agent, idempotencyKey=key)["id"] == api.ask(agent, idempotencyKey=key)["id"]
    assert len(model_server.requests) == 1
    other = api.send("startRun", agentId=agent["id"], message="Other", idempotencyKey=key)
    assert faults(other) == [("CONFLICT", "idempotency_key")]


def test_cancelling_keeps_the_partial_answer_and_never_turns_into_success(api, agent, model_server):
    gate = model_server.hold("Partly written")
    run = api.start(agent)
    api.until(run, "text_delta")

    assert api.ok("cancelRun", "run { status }", id=run["id"])["run"]["status"] == "CANCELLED"
    gate.set()
    api.ask(agent, "Go on", conversationId=run["conversationId"])

    run = api.run(run)
    assert (run["status"], run["output"]) == ("CANCELLED", None)
    assert kinds(run) == ["user_message", "started", "message", "finished"]
    assert ("assistant", "Partly") in model_server.requests[-1].messages


def test_a_result_is_checked_against_its_schema_and_corrected(api, agent, model_server):
    model_server.call("final_result", city=7)
    model_server.call("final_result", city="Oslo")
    run = api.ask(agent, responseSchema=CITY)

    assert (run["result"], run["output"]) == ({"city": "Oslo"}, '{"city": "Oslo"}')
    assert model_server.requests[0].tools["final_result"]["parameters"]["required"] == ["city"]


def test_a_model_without_tools_is_asked_for_json_in_words(api, agent, model, model_server):
    api.ok("updateModel", id=model["provider"], expectedRevision=1, model=model["id"], tools=False)
    model_server.reply('{"city": "Oslo"}')

    assert api.ask(agent, responseSchema=CITY)["result"] == {"city": "Oslo"}
    assert model_server.requests[0].tools == {}


def test_a_result_that_never_fits_fails(api, agent, model_server):
    for _ in range(3):
        model_server.call("final_result", town="Oslo")
    run = api.ask(agent, responseSchema=CITY)

    assert (run["status"], run["result"], len(model_server.requests)) == ("FAILED", None, 3)
    assert "fits the schema" in run["problem"]["message"]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "objekt"},
        {"type": "string"},
        {"type": "object", "$ref": "other.json"},
        {"type": "object", "properties": {"a": {"$ref": "#/nope"}}},
        [1],
    ],
)
def test_an_unusable_schema_is_refused_before_any_request(api, agent, model_server, schema):
    payload = api.send("startRun", agentId=agent["id"], message="Hi", responseSchema=schema)
    assert (faults(payload), model_server.requests) == ([("INVALID", "response_schema")], [])


def test_the_round_budget_stops_further_requests(api, model, model_server):
    model_server.call("final_result", city=7)
    run = api.ask(api.create(model=model, budget={"rounds": 1}), responseSchema=CITY)
    assert (faults([run["problem"]]), len(model_server.requests)) == ([("LIMIT_EXCEEDED", "budget.rounds")], 1)


def test_the_time_budget_ends_a_stalled_answer(api, model, model_server):
    model_server.hold()
    run = api.ask(api.create(model=model, budget={"seconds": 1}))
    assert faults([run["problem"]]) == [("LIMIT_EXCEEDED", "budget.seconds")]


@pytest.mark.parametrize(("text", "usage"), [("Short", (90, 20)), ("word " * 500, (1, 1)), ("x" * 800, None)])
def test_the_token_budget_holds_whatever_the_provider_reports(api, model, model_server, text, usage):
    model_server.reply(text, usage=usage)
    run = api.ask(api.create(model=model, budget={"tokens": 100}))
    assert faults([run["problem"]]) == [("LIMIT_EXCEEDED", "budget.tokens")]


def test_tokens_and_cost_are_counted(api, agent, model, model_server):
    assert api.ask(agent)["cost"] is None
    api.ok(
        "updateModel", id=model["provider"], expectedRevision=1, model=model["id"], inputPrice="2.5", outputPrice="10"
    )
    model_server.reply(usage=(1000, 200))
    run = api.ask(agent)
    assert (run["inputTokens"], run["outputTokens"], Decimal(run["cost"])) == (1000, 200, Decimal("0.0045"))


def test_a_broken_stream_is_retried_on_the_same_model_and_its_text_is_reset(api, agent, model_server):
    model_server.reply("Slow down", status=429, headers={"Retry-After": "0.01"})
    gate = model_server.hold("Discarded words", drop=True)
    run = api.start(agent)
    api.until(run, "text_delta")
    gate.set()
    run = api.wait(run)

    assert (run["output"], kinds(run).count("retry")) == (ANSWER, 2)
    assert "Discarded" not in str(run["events"])
    assert [request.body["model"] for request in model_server.requests] == ["scripted"] * 3


@pytest.mark.parametrize(
    ("reply", "requests"), [({"status": 500}, 3), ({"status": 401}, 1), ({"raw": "data: <html>\n\n"}, 3)]
)
def test_retries_are_bounded(api, agent, model_server, reply, requests):
    for _ in range(5):
        model_server.reply("Broken", **reply)
    run = api.ask(agent)
    assert (run["problem"]["code"], len(model_server.requests)) == ("UNAVAILABLE", requests)


def test_removing_the_model_stops_a_run_before_its_next_request(api, agent, model, model_server):
    gate = model_server.hold(drop=True)
    run = api.start(agent)
    eventually(lambda: model_server.requests)
    api.ok("updateProvider", id=model["provider"], expectedRevision=1, models=[])
    gate.set()

    assert (faults([api.wait(run)["problem"]]), len(model_server.requests)) == ([("NOT_READY", "model")], 1)


def test_an_answer_with_a_nul_is_stored(api, agent, model_server):
    model_server.reply("a\0b")
    assert api.ask(agent)["output"] == "a\ufffdb"


def test_a_draft_runs_as_it_was_when_the_run_was_accepted(api, agent, model_server):
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"systemPrompt": "Drafted"})
    gate = model_server.hold(drop=True)
    run = api.start(agent, draft=True)
    api.ok("editDraft", id=agent["id"], expectedRevision=1, changes={"systemPrompt": "Typed later"})
    gate.set()

    assert api.wait(run)["snapshot"]["draft"] is True
    assert [request.messages[0] for request in model_server.requests] == [("system", "Drafted")] * 2
    assert api.agent(agent["id"])["revision"] == 1


def test_a_stream_that_just_stops_is_retried_and_an_answer_at_the_length_limit_is_marked(api, agent, model_server):
    for finish in (None, "length"):
        choice = {"index": 0, "delta": {"content": "Half a"}, "finish_reason": finish}
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
        model_server.reply(raw=f"data: {json.dumps(chunk)}\n\n")
    run = api.ask(agent)
    assert (len(model_server.requests), run["output"], data_of(run, "message")[0]["partial"]) == (2, "Half a", True)
