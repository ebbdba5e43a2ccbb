"""A gate holds whatever the model tries, and a turn that breaks off hides nothing that it did."""

import json

import pytest

from retinue.runtime.effects import UNKNOWN
from retinue.runtime.options import Script, ScriptedResult
from retinue.runtime.start.accept import cancel_run
from retinue.spec.flows.output_filter import WITHHELD

FILTER = {"output_filter": {"patterns": {"order": r"A-\d+"}}}
STATE = {"customer": {"type": "string", "set_by": ["host"]}}
VERIFIED = {"slot": "customer", "set": True}
DELEGATES = {"mode": "selected", "allowed": ["delegate", "send_message", "list_agents"]}


def test_a_gated_target_is_reached_only_through_its_gate(desk, model_server):
    billing = desk.agent()
    relay = desk.agent(tools=DELEGATES, routes={"on": {"agent": billing.id, "task": "Go"}})
    front = desk.agent(tools=DELEGATES, state=STATE, routes={"pay": {"when": VERIFIED, "agent": billing.id}})
    direct = ("delegate", {"agent": billing.id, "task": "Refund"})
    model_server.reply("", calls=[("list_agents", {"search": billing.id}), direct])
    model_server.call("delegate", agent=relay.id, task="Ask billing")
    model_server.reply("", calls=[direct, ("forward_request", {})])
    run = desk.ask(front)

    listed, refused, _ = desk.told(run)
    assert (json.loads(listed)["agents"], "only by its route" in refused) == ([], True)
    (child,) = desk.children(run)
    assert (desk.children(child), len(desk.told(child))) == ([], 2)


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_run_below_routes_to_a_gated_target_only_after_a_gate(desk, model_server, is_gated):
    billing = desk.agent()
    triage = desk.agent(routes={"on": {"agent": billing.id, "task": "Go"}})
    routes = {
        "help": {"agent": triage.id} | ({"when": VERIFIED} if is_gated else {}),
        "pay": {"when": VERIFIED, "agent": billing.id},
    }
    front = desk.agent(state=STATE, routes=routes)
    model_server.call("forward_request")
    model_server.call("forward_request")
    conversation = desk.conversation(front, customer="C-1") if is_gated else None
    (child,) = desk.children(desk.ask(front, conversation=conversation))
    assert (len(desk.children(child)), "behind a gate" in desk.told(child)[0]) == (int(is_gated), not is_gated)


def test_delegating_and_then_routing_gains_no_tool(desk, model_server):
    relay = desk.agent(routes={"on": {"agent": desk.agent().id, "task": "Go"}})
    front = desk.agent(tools=DELEGATES | {"disabled": ["shop__write_note"]})
    model_server.call("delegate", agent=relay.id, task="Refund")
    model_server.call("forward_request")
    model_server.reply("", calls=[("shop__write_note", {"text": "Refund"}), ("shop__echo", {"text": "Read"})])
    desk.ask(front)
    assert desk.take_calls() == [("echo", "Read")]


def test_a_routed_run_cannot_be_written_to_afterwards(desk, model_server):
    route = {"agent": desk.agent().id, "task": "Go", "bind": {"text": {"const": "C-1"}}}
    front = desk.agent(tools=DELEGATES, routes={"pay": route})
    model_server.call("forward_request")
    first = desk.ask(front)
    model_server.call("send_message", run_id=desk.children(first)[0].id, message="And for C-2")
    second = desk.ask(front, conversation=first.conversation_id)
    assert (desk.children(second), "only by its route" in desk.told(second)[0]) == ([], True)


@pytest.mark.parametrize("way", ["finish", "delegate"])
@pytest.mark.parametrize(("found", "passes"), [("A-1234", True), ("Nothing", False)])
def test_an_id_from_another_agent_passes_only_if_its_tool_gave_it(desk, model_server, way, found, passes):
    if way == "finish":
        worker = desk.agent(finish={"schema": {"type": "object"}})
        front = desk.agent(routes={"work": {"agent": worker.id, "task": "Find it"}}, publish=FILTER)
        model_server.call("forward_request")
        model_server.call("shop__orders")
        model_server.call("finish", result={"order": "A-1234"})
    else:
        front = desk.agent(tools=DELEGATES, publish=FILTER)
        model_server.call("delegate", agent=desk.agent().id, task="Find it")
        model_server.call("shop__orders")
        model_server.reply("It is A-1234.")
    model_server.reply("Your order is A-1234.")
    run = desk.ask(front, script=Script((ScriptedResult("shop__orders", found),), real_effects=True))
    assert run.output == ("Your order is A-1234." if passes else WITHHELD)


def test_the_sentence_for_a_withheld_answer_is_not_marked_as_cut_off(desk, model_server):
    model_server.reply("Order A-1234 and", finish="length")
    run = desk.ask(desk.agent(publish=FILTER))
    assert (run.output, run.truncated) == (WITHHELD, False)


@pytest.mark.postgres
def test_the_calls_of_a_failed_turn_stay_in_the_history(desk, model_server):
    agent = desk.agent()
    model_server.reply("Down", status=400)
    idle = desk.ask(agent, "MARK-nothing-done")
    model_server.reply("MARK-musing", calls=[("shop__write_note", {"text": "Refund 5"})])
    model_server.reply("Down", status=400)
    failed = desk.ask(agent, "Refund me", idle.conversation_id)
    desk.ask(agent, "Try again", idle.conversation_id)

    request = model_server.requests[-1]
    assert (idle.status, failed.status, "MARK" in request.text) == ("failed", "failed", False)
    assert [role for role, _ in request.messages] == ["user", "assistant", "tool", "assistant", "user"]
    assert ("Refund 5" in request.text, "failed before it was answered" in request.text) == (True, True)


def test_the_model_above_hears_what_a_failed_sub_agent_had_changed(desk, model_server):
    front = desk.agent(routes={"work": {"agent": desk.agent().id, "task": "Refund"}})
    model_server.call("forward_request")
    model_server.reply("", calls=[("shop__echo", {"text": "Only read"}), ("shop__write_note", {"text": "Refund 5"})])
    model_server.reply("Down", status=400)
    (told,) = map(json.loads, desk.told(desk.ask(front)))
    assert told["status"] == "failed"
    assert told["done"].endswith(': shop__write_note with {"text": "Refund 5"} (succeeded).')
    assert "Only read" not in told["done"]


def test_a_stopped_turn_keeps_what_its_sub_agent_had_changed(desk, model_server):
    worker = desk.agent(routes={"staff": {"human": {}}})
    route = {"agent": worker.id, "task": "Refund", "bind": {"text": {"const": "MARK-bound"}}}
    front = desk.agent(routes={"work": route})
    model_server.call("forward_request")
    model_server.call("shop__write_note")
    model_server.call("request_human", question="Anything else?")
    run = desk.ask(front)
    desk.write(cancel_run, run.id)
    desk.ask(front, "Try again", run.conversation_id)

    shown = model_server.requests[-1].text
    assert ("shop__write_note with {} (succeeded)" in shown, "MARK" in shown, UNKNOWN in shown) == (True, False, False)
