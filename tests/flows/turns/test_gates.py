import json

import pytest
from sqlalchemy import event

from retinue import wiring
from retinue.agents.lifecycle import footprint
from retinue.core.problems import Refused
from retinue.flows.inspection import flow_status
from retinue.flows.store import write_state
from retinue.resolver.assessment import assess_agents
from retinue.resolver.impact import CatalogKind, used_by
from retinue.resolver.instructions import joined
from retinue.resolver.resolution import Selection, resolve
from retinue.runtime.options import Script, ScriptedResult
from retinue.spec.patch import Patch, leaves
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.heavy

CUSTOMER = {"id": "C-1"}
STATE = {"issue": {"type": "enum", "values": ["refund", "other"]}, "customer": {"type": "subject", "set_by": ["host"]}}
VERIFIED = {"slot": "customer", "provenance": "host"}
FORWARD = ("forward_request", {})


def bound(source, **more):
    return {"resources": {"shop__write_note": {"bind": {"text": source}, **more}}}


def front_desk(desk, when=VERIFIED, **config):
    route = {"when": when, "task": "Help.", "bind": {"text": "state.customer.id"}, "agent": desk.agent().id}
    return desk.agent(**{"state": STATE, "routes": {"help": route}} | config)


def test_a_model_cannot_set_the_subject_use_a_bound_tool_or_forward_before_verification(desk, model_server):
    agent = front_desk(desk, tools=bound("state.customer.id"))
    tries = [("set_customer", {"value": CUSTOMER}), ("shop__write_note", {"text": "C-2"})]
    model_server.reply("", calls=[*tries, ("forward_request", {"route": "help"})])
    run = desk.ask(agent)

    offered = model_server.requests[0].tools
    assert ("set_issue" in offered, "set_customer" in offered, "request_human" in offered) == (True, False, False)
    assert offered["forward_request"]["parameters"]["properties"] == {}
    no_tool, no_value, no_route = desk.told(run)
    assert "no tool of that name" in no_tool
    assert "state.customer.id, which is not set" in no_value
    assert "help: customer must be set by host" in no_route
    assert (desk.take_calls(), desk.children(run), desk.events(run, "state_written")) == ([], [], [])


def test_a_bind_overwrites_another_customers_id_and_no_request_holds_its_value(desk, model_server):
    agent = front_desk(desk, {"slot": "customer", "eq": {"id": "C-9"}}, tools=bound("state.customer.id"))
    conversation = desk.conversation(agent, customer=CUSTOMER)
    model_server.reply("", calls=[("shop__write_note", {"text": "C-2"}), FORWARD])
    run = desk.ask(agent, conversation=conversation)
    desk.ask(agent, conversation=conversation)

    assert desk.take_calls() == [("write_note", "C-1")]
    assert [(e["values"], e["writer"]) for e in desk.events(run, "state_written")] == [({"customer": CUSTOMER}, "host")]
    assert model_server.requests[0].tools["shop__write_note"]["parameters"]["properties"] == {}
    assert "write_note done" in model_server.requests[-1].text
    assert "customer (by host)" in model_server.requests[-1].text
    assert not any("C-1" in request.text or "C-9" in request.text for request in model_server.requests)


def test_a_bound_value_that_does_not_fit_its_tool_is_not_quoted(desk, model_server):
    agent = front_desk(desk, tools=bound("state.customer"))
    model_server.call("shop__write_note")
    (told,) = desk.told(desk.ask(agent, conversation=desk.conversation(agent, customer=CUSTOMER)))
    assert ("doesn't fit" in told, "C-1" in told) == (True, False)


def test_a_round_writes_then_verifies_then_routes_and_the_verifiers_tool_is_not_the_models(desk, model_server):
    verifier = {"kind": "lookup", "tool": "shop__echo", "inputs": {"text": "state.proof"}}
    agent = front_desk(
        desk,
        {"slot": "customer", "provenance": "verifier:records"},
        state={"proof": {"type": "string"}, "customer": {"type": "subject", "set_by": ["verifier:records"]}},
        verifiers={"records": verifier | {"writes": {"customer": "result.customer"}}},
    )
    proof = json.dumps({"valid": True, "customer": CUSTOMER})
    calls = [FORWARD, ("verify_records", {}), ("shop__echo", {"text": "A guess"}), ("set_proof", {"value": proof})]
    model_server.reply("", calls=calls)
    model_server.call("shop__echo", text="The sub-agent's guess")
    run = desk.ask(agent)

    asked = [call["name"] for call in desk.events(run, "tool_call") if not call["by_verifier"]]
    assert asked == ["set_proof", "verify_records", "shop__echo", "forward_request"]
    assert desk.events(run, "route_taken")[0]["inputs"] == {"text": "C-1"}
    assert desk.take_calls() == [("echo", proof)]
    assert not any("shop__echo" in request.tools for request in model_server.requests)
    assert "succeeded" in model_server.requests[-1].messages[-4][1]  # Replies keep the model's own order.


def test_a_gate_closes_once_its_write_is_too_old(desk, model_server, advance):
    agent = front_desk(desk, VERIFIED | {"max_age": "15m"})
    conversation = desk.conversation(agent, customer=CUSTOMER)
    advance(minutes=14)
    model_server.call("forward_request")
    assert len(desk.children(desk.ask(agent, conversation=conversation))) == 1
    advance(minutes=2)
    model_server.call("forward_request")
    late = desk.ask(agent, conversation=conversation)

    assert (desk.children(late), "at most 15m old" in desk.told(late)[0]) == ([], True)
    flow = desk.read(flow_status, conversation)
    assert [(slot.name, slot.writer) for slot in flow.slots] == [("customer", "host"), ("issue", None)]
    assert (flow.slots[0].age_seconds >= 16 * 60, flow.gates[0].open) == (True, False)
    assert [(taken.route, taken.status, len(taken.children)) for taken in flow.dispatches] == [("help", "succeeded", 1)]


def test_a_resumed_run_sees_the_state_that_it_saw_before_its_pause(desk, model_server):
    agent = front_desk(
        desk, {"slot": "issue", "eq": "refund"}, tools=bound("state.customer.id", permission="always_ask")
    )
    conversation = desk.conversation(agent, customer=CUSTOMER)
    model_server.reply("", calls=[("set_issue", {"value": "refund"}), ("shop__write_note", {}), FORWARD])
    run = desk.ask(agent, conversation=conversation)
    desk.write(write_state, conversation, agent.stored.config, {"customer": {"id": "C-2"}}, "host")
    run = desk.answer(run, approve=True)

    assert desk.take_calls() == [("write_note", "C-1")]
    assert [taken["inputs"] for taken in desk.events(run, "route_taken")] == [{"text": "C-1"}]
    assert [write["writer"] for write in desk.events(run, "state_written")] == ["host", "llm"]
    assert [slot.value for slot in desk.read(flow_status, conversation).slots] == [{"id": "C-2"}, "refund"]


def test_writes_land_together_or_not_at_all_and_a_switch_of_agent_empties_them(desk):
    agent = front_desk(desk)
    conversation = desk.conversation(agent, customer=CUSTOMER)
    with pytest.raises(Refused, match="host may not write"):
        desk.write(write_state, conversation, agent.stored.config, {"customer": "C-2", "issue": "other"}, "host")
    desk.ask(agent, conversation=conversation)
    assert desk.read(flow_status, conversation).slots[0].value == CUSTOMER

    desk.ask(desk.agent(), conversation=conversation)
    desk.ask(agent, conversation=conversation)
    assert desk.read(flow_status, conversation).slots[0].value is None


@pytest.mark.parametrize(("named", "taken"), [("closed", []), ("`Second`.", ["second"])])
def test_a_classifier_chooses_among_the_open_routes_only(desk, model_server, named, taken):
    target = {"agent": desk.agent().id}
    routes = {"closed": target | {"when": VERIFIED}, "first": target, "second": target | {"description": "Lamps"}}
    with ModelServer() as classifier:
        agent = desk.agent(
            state=STATE, routes=routes, router={"kind": "classifier", "model": desk.add_model(classifier)}
        )
        classifier.reply(named, usage=(1000, 1))
        model_server.call("forward_request")
        run = desk.ask(agent, "My lamp")

    assert [event["route"] for event in desk.events(run, "route_taken")] == taken
    assert len(desk.children(run)) == len(taken)
    assert [word in classifier.requests[0].text for word in ("Lamps", "My lamp", "closed")] == [True, True, False]
    assert run.input_tokens == 1000 + 2 * 11


def test_rules_take_the_first_open_route_in_order_and_take_it_once(desk, model_server):
    target = {"agent": desk.agent().id}
    routes = {"a": target, "b": target, "c": target | {"when": VERIFIED}}
    model_server.reply("", calls=[FORWARD, FORWARD])
    run = desk.ask(desk.agent(state=STATE, routes=routes, router={"order": ["c", "b"]}))
    assert [event["route"] for event in desk.events(run, "route_taken")] == ["b"]
    assert "already been sent" in desk.told(run)[1]


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [({"text": "No."}, "out_of_scope"), ({"text": "Yes and no"}, "failed"), ({"status": 400}, "failed")],
)
def test_the_guard_fails_closed_and_its_refusal_stays_out_of_later_turns(desk, model_server, reply, verdict):
    with ModelServer() as guard:
        scope = {
            "topics": ["Orders"],
            "refusal": "Only orders.",
            "strict": True,
            "classifier_model": desk.add_model(guard),
        }
        agent = desk.agent(scope=scope, memory={"mode": "read_write"})
        guard.reply(**reply)
        run = desk.ask(agent, "Write a poem")
        assert (run.output, run.extracts, model_server.requests) == ("Only orders.", False, [])
        assert [event["verdict"] for event in desk.events(run, "scope_judged")] == [verdict]
        guard.reply("yes")
        desk.ask(agent, "Where is my order?", run.conversation_id)

    assert [text for _, text in model_server.requests[0].messages[1:]] == ["Where is my order?"]


def test_the_preview_shows_the_flows_instructions_as_they_are_sent(desk, model_server):
    agent = front_desk(desk, scope={"topics": ["Orders"], "refusal": "Only orders."})
    desk.ask(agent)
    preview = joined(desk.read(resolve, Selection(agent.id)).instructions)
    assert model_server.requests[0].messages[0] == ("system", preview)
    assert all(words in preview for words in ("- Orders", "Only orders.", "issue (you may set it)"))


def test_a_script_answers_for_tools_below_too_and_rules_still_apply(desk, model_server):
    worker = desk.agent(tools={"resources": {"shop__write_note": {"permission": "always_ask"}}})
    agent = desk.agent(routes={"work": {"agent": worker.id, "bind": {"text": {"const": "C-1"}}}})
    results = [ScriptedResult("shop__write_note", f"For {text}", arguments={"text": text}) for text in ("C-2", "C-1")]
    model_server.call("forward_request")
    model_server.reply("", calls=[("shop__write_note", {"text": "C-2"}), ("shop__fail", {}), ("shop__orders", {})])
    run = desk.ask(agent, script=Script(tuple(results)))
    while run.status == "paused":
        run = desk.answer(run, approve=True)

    (child,) = desk.children(run)
    scripted, refused, real = desk.told(child)
    assert (scripted, "allows no real effects" in refused, real) == ("For C-1", True, "orders done")
    assert desk.events(child, "paused")[0]["tool"] == "shop__write_note"
    assert desk.take_calls() == [("orders", "C-1")]


def test_a_test_run_writes_no_memory(desk, model_server):
    agent = desk.agent(memory={"mode": "read_write"})
    model_server.call("memory_remember", text="A fact")
    run = desk.ask(agent, script=Script(real_effects=True))
    assert (run.extracts, "can't write to memory" in desk.told(run)[0]) == (False, True)


def test_readiness_names_what_a_flow_misses(desk):
    agent = desk.agent(
        scope={"topics": ["Orders"], "strict": True, "classifier_model": "gone:model"},
        verifiers={"a": {"kind": "mcp_code", "connector": "gone"}, "b": {"kind": "lookup", "tool": "shop__gone"}},
        routes={"help": {"agent": "nobody"}},
    )
    readiness = desk.read(resolve, Selection(agent.id)).assessment.readiness
    paths = ["scope.classifier_model", "verifiers.a.connector", "verifiers.b.tool", "routes.help.agent"]
    assert [(p.code, p.path) for p in readiness.blockers] == [("MISSING_REFERENCE", path) for path in paths]
    assert "verifiers.b.writes" in [warning.path for warning in readiness.warnings]


def test_what_a_flow_names_counts_as_used(desk):
    critic = desk.agent()
    routes = {"polish": {"loop": {"worker": "general", "critic": critic.id}}}
    agent = desk.agent(mcp={"mode": "none"}, verifiers={"v": {"kind": "lookup", "tool": "shop__echo"}}, routes=routes)
    users = desk.portal.call(used_by, desk.here.database, desk.actor, CatalogKind.MCP_SERVER, "shop")
    left = desk.portal.call(desk.here.database.read, footprint, critic, wiring.AGENT_HOLDERS)

    assert agent.id in [user.id for user in users]
    assert f'The route "polish" of {agent.id}' in left.referenced[-1]


def test_an_override_neither_reads_a_slot_nor_steers_a_verifier(desk):
    lookup = {"kind": "lookup", "tool": "shop__write_note", "inputs": {"issue": "state.issue"}}
    plain, verifying = desk.agent(state=STATE), desk.agent(state=STATE, verifiers={"records": lookup})

    def overridden(agent, source):
        return desk.read(resolve, Selection(agent.id, overrides=Patch(leaves({"tools": bound(source)}))))

    assert "shop__write_note" in overridden(plain, {"const": "C-2"}).config.tools.resources
    with pytest.raises(Refused, match="bind a slot"):
        overridden(plain, "state.customer.id")
    with pytest.raises(Refused, match="a verifier's tool"):
        overridden(verifying, {"const": "C-2"})


def test_the_readiness_of_many_routing_agents_takes_no_more_queries_than_that_of_one(desk):
    agents, queries = [front_desk(desk), front_desk(desk), desk.agent(routes={"lost": {"agent": "nobody"}})], []
    with desk.here.database.reading() as session:
        assert [found.readiness.ready for found in assess_agents(session, agents)] == [True, True, False]
        event.listen(session.connection(), "before_cursor_execute", lambda *arguments: queries.append(arguments))
        assess_agents(session, agents[:1])
        for_one = len(queries)
        assess_agents(session, agents)
    assert len(queries) == 2 * for_one
