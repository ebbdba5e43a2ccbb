import json

import pytest

from retinue.runtime.attempt.children import MAX_DEPTH
from retinue.runtime.tools.delegation import MAX_CHILDREN
from tests.support.client import data_of, faults, results

pytestmark = [pytest.mark.own_catalog, pytest.mark.postgres]


@pytest.fixture(autouse=True)
def _no_earlier_calls(shop):
    shop.take_calls()


@pytest.fixture
def child(api, model):
    return api.create(model=model, systemPrompt="The child's own prompt")


def child_of(api, run):
    return api.run({"id": run["childIds"][-1]})


def test_a_child_runs_its_own_config_on_its_task_alone_and_can_be_written_to_again(api, agent, child, model_server):
    model_server.reply(
        "", calls=[("list_agents", {"search": child["id"]}), ("delegate", {"agent": child["id"], "task": "The task"})]
    )
    model_server.reply("The child's answer")
    run = api.ask(agent, "The parent's own conversation")
    listed, report = map(json.loads, results(run))

    assert [entry["id"] for entry in listed["agents"]] == [child["id"]]
    assert model_server.requests[1].messages == [("system", "The child's own prompt"), ("user", "The task")]
    assert (report["output"], run["childTokens"]) == ("The child's answer", 18)

    calls = [
        ("read_run_output", {"run_id": report["run_id"]}),
        ("send_message", {"run_id": report["run_id"], "message": "More"}),
    ]
    model_server.reply("", calls=calls)
    again = api.ask(agent, conversationId=run["conversationId"])
    assert json.loads(results(again)[0])["output"] == "The child's answer"
    assert model_server.requests[-2].messages[1:] == [
        ("user", "The task"),
        ("assistant", "The child's answer"),
        ("user", "More"),
    ]

    model_server.reply("", calls=calls)
    assert ["no child run" in text for text in results(api.ask(agent))] == [True, True]


def test_a_delegation_cannot_lift_a_deny_and_the_refusal_is_reported(api, shop, model, child, model_server):
    model_server.call("delegate", agent=child["id"], task="Refund")
    model_server.call("refund", customer="c")
    run = api.ask(api.create(model=model, tools={"disabled": ["refund"]}))

    assert ("refund" in model_server.requests[1].tools, shop.take_calls()) == (False, [])
    assert data_of(child_of(api, run), "tool_result")[0]["refused"]
    assert data_of(run, "delegated")[0]["withheld"] == ["refund"]
    assert "refund" in json.loads(results(run)[0])["withheld"]


def test_a_childs_pause_pauses_its_parent_whose_binds_and_approvals_hold(api, shop, model, model_server):
    def bound(customer, permission):
        return {"resources": {"refund": {"bind": {"customer": {"const": customer}}, "permission": permission}}}

    child = api.create(model=model, tools=bound("the child's", "always_allow"))
    model_server.call("delegate", agent=child["id"], task="Refund")
    model_server.call("refund")
    run = api.ask(api.create(model=model, tools=bound("the parent's", "always_ask")))
    assert (run["status"], child_of(api, run)["status"]) == ("PAUSED", "PAUSED")

    run = api.answer(run)
    assert (run["status"], child_of(api, run)["status"], len(run["childIds"])) == ("SUCCEEDED", "SUCCEEDED", 1)
    assert shop.take_calls() == [("refund", {"customer": "the parent's", "amount": 5})]
    assert len(model_server.requests) == 4


def test_a_child_spends_its_parents_budget(api, model, child, model_server):
    model_server.call("delegate", agent=child["id"], task="Work")
    model_server.reply(usage=(80, 10))
    run = api.ask(api.create(model=model, budget={"tokens": 100}))

    assert child_of(api, run)["snapshot"]["config"]["budget"] == {"tokens": 82}
    assert faults([run["problem"], child_of(api, run)["problem"]]) == [("LIMIT_EXCEEDED", "budget.tokens")] * 2
    assert len(model_server.requests) == 2


def test_depth_and_fan_out_are_limited(api, agent, model_server):
    for _ in range(MAX_DEPTH + 1):
        model_server.call("delegate", agent=agent["id"], task="Again")
    run = api.ask(agent)
    for _ in range(MAX_DEPTH):
        run = child_of(api, run)
    assert (run["childIds"], "at most 3 deep" in results(run)[0]) == ([], True)

    model_server.reply("", calls=[("delegate", {"agent": agent["id"], "task": "One"})] * (MAX_CHILDREN + 1))
    run = api.ask(agent)
    assert (len(run["childIds"]), "at most 10 children" in results(run)[-1]) == (MAX_CHILDREN, True)


def test_an_unknown_or_unready_child_is_reported_and_cancelling_reaches_every_child(api, agent, child, model_server):
    unready = api.create(model={"provider": "gone", "id": "m"})
    model_server.reply(
        "", calls=[("delegate", {"agent": name, "task": "Work"}) for name in ("nobody", unready["id"], child["id"])]
    )
    model_server.hold()
    run = api.start(agent)
    api.until({"id": api.until(run, "delegated")["data"]["run_id"]}, "text_delta")
    api.ok("cancelRun", id=run["id"])

    run = api.run(run)
    assert ('no agent "nobody"' in results(run)[0], "is missing" in results(run)[1]) == (True, True)
    assert (run["status"], child_of(api, run)["status"]) == ("CANCELLED", "CANCELLED")
