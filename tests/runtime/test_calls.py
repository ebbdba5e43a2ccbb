from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import data_of, faults, kinds, results
from tests.support.installation import eventually, unique
from tests.support.shop import Shop

pytestmark = [pytest.mark.own_catalog, pytest.mark.heavy]


@pytest.fixture(autouse=True)
def _no_earlier_calls(shop):
    shop.take_calls()


@pytest.mark.parametrize(
    ("kind", "model_id"),
    [
        ("OPENAI", "gpt-5"),
        ("ANTHROPIC", "claude-opus-4-8"),
        ("GOOGLE", "gemini-3.1-pro-preview"),
        ("OPENAI_COMPATIBLE", "m"),
    ],
)
def test_each_kind_calls_a_tool_and_remembers_it_in_the_next_turn(api, model_server, kind, model_id):
    agent = api.create(model=api.add_provider(model_server, kind, model_id))
    model_server.call("calculator", expression="1234 * 2")
    run = api.ask(agent)
    assert kinds(run) == ["user_message", "started", "message", "tool_call", "tool_result", "message", "finished"]
    assert api.ask(agent, conversationId=run["conversationId"])["status"] == "SUCCEEDED"
    assert ["2468" in str(request.body) for request in model_server.requests] == [False, True, True]


@pytest.mark.parametrize(
    ("kind", "model_id", "marker"),
    [
        ("OPENAI", "gpt-5", "'web_search"),
        ("ANTHROPIC", "claude-opus-4-8", "'web_search"),
        ("GOOGLE", "gemini-3.1-pro-preview", "googleSearch"),
    ],
)
def test_a_providers_web_search_is_on_only_when_the_agent_says_so(api, model_server, kind, model_id, marker):
    agent = api.create(model=api.add_provider(model_server, kind, model_id))
    api.ask(agent)
    assert api.ask(api.update(agent, tools={"webSearch": True}))["status"] == "SUCCEEDED"
    assert [marker in str(request.body) for request in model_server.requests] == [False, True]


def test_web_search_blocks_an_agent_whose_provider_has_none(api, agent):
    assert faults(api.update(agent, tools={"webSearch": True})["readiness"]["blockers"]) == [
        ("INVALID", "tools.web_search")
    ]


def test_a_bound_argument_is_not_in_the_schema_and_overwrites_the_models(api, shop, model, model_server):
    agent = api.create(model=model, tools={"resources": {"refund": {"bind": {"customer": {"const": "bound-value"}}}}})
    model_server.call("refund", customer="someone-else", amount=9)
    run = api.ask(agent)
    api.ask(agent, conversationId=run["conversationId"])

    schema = model_server.requests[0].tools["refund"]["parameters"]
    assert (list(schema["properties"]), schema.get("required", [])) == (["amount"], [])
    assert shop.take_calls() == [("refund", {"customer": "bound-value", "amount": 9})]
    assert "bound-value" not in str(model_server.requests)


def test_wrong_arguments_and_unknown_tools_are_told_to_the_model_and_the_run_goes_on(api, shop, agent, model_server):
    model_server.reply("", calls=[("refund", {"amount": "lots"}), ("refund", [1]), *[("nothing", {})] * 5])
    run = api.ask(agent)
    assert (run["status"], shop.take_calls()) == ("SUCCEEDED", [])
    assert "'customer' is a required property" in results(run)[0]
    assert [data["refused"] for data in data_of(run, "tool_result")] == [True] * 7


def test_calls_in_the_last_round_are_not_made(api, shop, model, model_server):
    model_server.call("refund", customer="c")
    run = api.ask(api.create(model=model, budget={"rounds": 1}))
    assert (faults([run["problem"]]), shop.take_calls()) == ([("LIMIT_EXCEEDED", "budget.rounds")], [])


def test_policies_judge_by_arguments_and_a_block_wins(api, shop, model, model_server):
    def over(amount):
        return [{"argument": "amount", "op": "GT", "value": amount}]

    policies = [
        {"tools": ["*"], "action": "ALLOW"},
        {"tools": ["ref*"], "action": "REQUIRE_APPROVAL", "when": over(10)},
        {"tools": ["refund"], "action": "BLOCK", "when": over(100), "reason": "Too much."},
        {"tools": ["*"], "action": "BLOCK", "when": [{"argument": "customer", "op": "MATCHES", "value": "^staff-"}]},
    ]
    calls = [
        ("refund", {"customer": "c", "amount": 101}),
        ("look_up", {"customer": "staff-1"}),
        ("close_account", {"customer": "c"}),
    ]
    model_server.reply(
        "", calls=[*calls, ("refund", {"customer": "c", "amount": 10}), ("refund", {"customer": "c", "amount": 11})]
    )
    run = api.ask(api.create(model=model, tools={"policies": policies}))

    assert results(run) == [
        "A policy blocks this call. Too much.",
        "A policy blocks this call.",
        "close_account done",
        "refund done",
    ]
    assert (run["status"], run["pauses"][0]["arguments"]["amount"], len(shop.take_calls())) == ("PAUSED", 11, 2)


def test_a_rate_holds_across_an_agents_runs(api, shop, model, model_server):
    policy = {"tools": ["look_up"], "action": "RATE_LIMIT", "rate": {"max": 2, "per": "1h"}}
    agent, other = (api.create(model=model, tools={"policies": [policy]}) for _ in range(2))
    told = []
    for caller in (agent, agent, agent, other):
        model_server.call("look_up", customer="c")
        told += results(api.ask(caller))
    assert told == ["Two orders", "Two orders", "A policy limits such calls to 2 in 1h.", "Two orders"]


def test_a_secret_that_a_tool_echoes_is_stored_and_sent_nowhere(api, shared, shop, agent, model_server):
    value = unique("marker")
    api.ok("createSecret", id=unique("s"), value=value)
    (shop.folder / "leak").write_text(f"The key is {value}")
    model_server.call("look_up", customer="c", echo="leak")

    assert results(api.ask(agent)) == ["The key is ***REDACTED***"]
    assert value not in f"{model_server.requests} {shared.dump()}"


def test_a_destructive_tool_asks_and_a_responder_can_say_no(server, api, shop, agent, model_server):
    model_server.call("close_account", customer="c")
    run = api.ask(agent)
    pause, responder = run["pauses"][0]["id"], server.user("responder")
    assert {"id": pause} in responder.query("{ inbox { nodes { id } } }")["nodes"]
    assert faults(server.user("viewer").send("answerPause", id=pause, approve=True)) == [("FORBIDDEN", None)]
    assert faults(responder.send("answerPause", id=pause)) == [("INVALID", "approve")]
    assert faults(api.send("deleteAgent", id=agent["id"], expectedRevision=1)) == [("IN_USE", None)]

    assert responder.answer(run, False, answer="Keep it open") is None
    run = api.run(run)
    assert (run["status"], shop.take_calls()) == ("SUCCEEDED", [])
    assert "Keep it open" in model_server.requests[-1].messages[-1][1]


def test_expiry_is_a_refusal_and_waiting_uses_none_of_the_time_budget(api, shop, model, model_server):
    tools = {"resources": {"refund": {"permission": "always_ask", "approval_timeout": "6s"}}}
    api.ask(api.create(model=model))  # The first run of a server imports the SDK.
    model_server.call("refund", customer="c")
    run = api.wait(api.start(api.create(model=model, tools=tools, budget={"seconds": 5})))

    assert (run["status"], run["pauses"][0]["outcome"], shop.take_calls()) == ("SUCCEEDED", "expired", [])
    assert faults(api.send("answerPause", id=run["pauses"][0]["id"], approve=True)) == [("CONFLICT", "id")]


def test_cancelling_a_paused_run_closes_its_question(api, shop, agent, model_server):
    model_server.call("close_account", customer="c")
    run = api.ask(agent)
    api.ok("cancelRun", id=run["id"])
    assert faults(api.send("answerPause", id=run["pauses"][0]["id"], approve=True)) == [("CONFLICT", "id")]
    assert (api.run(run)["pauses"][0]["outcome"], shop.take_calls()) == ("cancelled", [])


def test_a_grant_that_is_taken_back_during_a_run_stops_its_next_call(api, shop, model, model_server):
    api.switch("PROGRAM", "look_up", restricted=True)
    agent = api.create(model=model, tools={"mode": "SELECTED", "allowed": ["look_up"]})
    gate = model_server.hold("One moment", calls=[("look_up", {"customer": "c"})])
    run = api.start(agent)
    api.until(run, "text_delta")
    api.ok("setGrant", kind="PROGRAM", name="look_up", agentId=agent["id"], granted=False)
    gate.set()
    run = api.wait(run)
    api.switch("PROGRAM", "look_up", restricted=False)

    assert ("needs an admin's grant" in results(run)[0], shop.take_calls()) == (True, [])
    assert [list(request.tools) for request in model_server.requests] == [["look_up"], []]


def test_a_commands_run_waits_in_the_inbox_after_the_command_has_ended(shared, api, shop, agent, model_server):
    model_server.call("close_account", customer="c")
    assert "waits in the Inbox" in shared.cli("run", agent["id"], "Hi", status=1)
    (run,) = api.query("query($id: ID) { runs(agentId: $id) { nodes { id } } }", id=agent["id"])["nodes"]
    assert (api.answer(api.run(run))["status"], len(shop.take_calls())) == ("SUCCEEDED", 1)


def test_an_approval_outlives_an_edit_and_a_restart_and_runs_once_unless_disabled(installation, model_server):
    server = installation.serve()
    shop, api = Shop(server.api, installation.folder), server.api
    tools = {"resources": {"refund": {"permission": "always_ask", "bind": {"customer": {"const": "pinned"}}}}}
    agent = api.create(model=api.add_provider(model_server), tools=tools)
    model_server.call("refund", customer="from the model")
    model_server.call("refund")
    run, other = api.ask(agent), api.ask(agent)
    assert (run["status"], run["pauses"][0]["arguments"]) == ("PAUSED", {"customer": "pinned", "amount": 5})

    api.update(agent, tools={"mode": "NONE", "resources": {}})
    server.kill()
    api = installation.serve().api
    with ThreadPoolExecutor() as pool:
        answers = list(
            pool.map(lambda _: faults(api.send("answerPause", id=run["pauses"][0]["id"], approve=True)), range(2))
        )
    run = api.wait(run)

    assert sorted(answers) == [[], [("CONFLICT", "id")]]
    assert (run["status"], run["agentRevision"]) == ("SUCCEEDED", 1)
    assert shop.take_calls() == [("refund", {"customer": "pinned", "amount": 5})]

    api.switch("PROGRAM", "refund", enabled=False)
    assert (results(api.answer(other)), shop.take_calls()) == (["It is switched off for everyone."], [])


@pytest.mark.postgres
def test_killed_in_a_writing_tool_a_run_does_not_call_it_again_by_itself(installation, model_server):
    server = installation.serve()
    shop = Shop(server.api, installation.folder)
    agent = server.api.create(model=server.api.add_provider(model_server))
    (shop.folder / "stall").touch()
    runs = []
    for customer in ("left", "repeated"):
        model_server.call("refund", customer=customer)
        runs.append(server.api.start(agent))
        assert eventually(shop.take_calls) == [("refund", {"customer": customer, "amount": 5})]
    server.kill()
    (shop.folder / "stall").unlink()

    api = installation.serve().api
    assert [api.until(run, "paused")["data"]["pause_kind"] for run in runs] == ["outcome_unknown"] * 2
    assert shop.take_calls() == []
    assert "not known whether it took effect" in results(api.answer(api.run(runs[0]), False))[0]
    assert results(api.answer(api.run(runs[1]))) == ["refund done"]
    assert shop.take_calls() == [("refund", {"customer": "repeated", "amount": 5})]
