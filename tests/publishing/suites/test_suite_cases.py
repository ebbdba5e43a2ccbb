"""Cases on a support agent with a real MCP server, Programs, a sub-agent and a handoff."""

import json
import re
from pathlib import Path

import pytest

from retinue.documents.yaml_reader import read_yaml
from tests.support.client import RUN
from tests.support.mcp_servers import add_server
from tests.support.model_server import ModelServer, Reply
from tests.support.suites import calls, case, failures, follow, run_suite, save_cases, suite_of

pytestmark = [pytest.mark.own_catalog, pytest.mark.heavy]

VERIFIED = {"write": {"customer": {"id": "c-17"}}, "writer": "verifier:orders"}
LOOKUP = '''
from retinue import program

@program(risk="read")
def find_order(order: str) -> dict:
    """Say whose order this is."""
    return {"valid": order == "A-1", "found": {"customer": {"id": "c-17"}}}
'''


@pytest.fixture(scope="module")
def notes(shared):
    return add_server(shared.servers[0].api, shared.folder)


@pytest.fixture(scope="module")
def support(shared, shop, notes):
    api = shared.servers[0].api
    api.ok("saveProgramFile", name="orders.py", source=LOOKUP)
    with ModelServer() as model_server:
        model, gate = api.add_provider(model_server), {"slot": "customer", "set": True, "max_age": "15m"}
        api.create(
            "Billing",
            model=model,
            tools={"resources": {"refund": {"bind": {"customer": "route.customer"}, "permission": "always_ask"}}},
        )
        remote = {"card_url": "https://couriers.example/card.json"}
        agent = api.create(
            "Support",
            model=model,
            tools={"mode": "NONE"},
            state={
                "order": {"type": "string"},
                "customer": {"type": "subject", "set_by": ["verifier:orders", "verifier:code"]},
                "email": {"type": "email"},
                "parcel": {"type": "boolean", "set_by": ["host"]},
            },
            verifiers={
                "orders": {
                    "kind": "lookup",
                    "tool": "find_order",
                    "inputs": {"order": "state.order"},
                    "writes": {"customer": "result.found.customer"},
                },
                "code": {
                    "kind": "mcp_code",
                    "connector": notes.id,
                    "send_tool": "picture",
                    "check_tool": "echo",
                    "input": "text",
                    "email_slot": "email",
                    "writes": {"customer": "result.customer"},
                },
            },
            routes={
                "refunds": {
                    "when": gate,
                    "task": "Pay back.",
                    "bind": {"customer": "state.customer.id"},
                    "agent": "billing",
                },
                "courier": {"when": {"slot": "parcel", "eq": True}, "a2a": remote},
                "staff": {"when": {"slot": "email", "set": True}, "human": {}},
            },
            publish={"outputFilter": {"patterns": {"order": r"B-\d+"}}},
        )
        plays = {
            '{"rubric"': ["**FAIL**\nIt names no amount."],
            "please": [calls("forward_request"), "It is  Refunded."],
            "Refund my": [calls("forward_request"), "Who are you?"],
            "Pay back": [calls("refund"), calls("finish", result="Paid")],
            "Invent": ["Your order is B-99."],
            "Break": [Reply("No such model", status=400)],
            "Note": [calls(notes.tool("write_note"), text="x"), "Noted."],
            "Order A-1": [calls("set_order", value="A-1"), calls("verify_orders"), "Welcome."],
            "My email": [calls("set_email", value="a@example.com"), calls("verify_code"), "Welcome."],
            "A person": [calls("request_human", question="May they?"), "They may."],
        }
        follow(model_server, plays)
        yield agent | {"model_server": model_server}


def run_cases(api, agent, *cases):
    save_cases(api, agent, *cases)
    return run_suite(api, agent)["cases"]


def refunding(name, **step):
    scripted = {"tools": [{"name": "refund", "result": "Done"}], "answers": [{"approve": True}]}
    return {"name": name, "steps": [VERIFIED, {"say": "Refund, please", **scripted, **step}]}


def test_the_example_in_the_docs_is_green_whatever_its_judge_says(api, support, shop):
    text = re.search(r"```yaml\n(.*?)```", Path(__file__).parents[3].joinpath("docs/tests.md").read_text(), re.S)[1]
    stranger, customer = run_cases(api, support, *read_yaml(text).value["tests"]["cases"])

    assert [(result["status"], failures(result)) for result in (stranger, customer)] == [("PASSED", [])] * 2
    assert customer["modelJudged"] == {"met": False, "reason": "It names no amount."}
    # Two rounds of its own, two of the sub-agent's and the judge's, at 18 tokens each.
    assert (stranger["tokens"], customer["tokens"], shop.take_calls()) == (36, 90, [])
    assert api.query("{ conversations { nodes { id } } }")["nodes"] == []


def test_each_kind_of_expectation_passes_and_fails(api, support):
    true = {
        "finished": True,
        "contains": "is refunded",
        "not_contains": "sorry",
        "filter": "passed",
        "slots": {"customer": {"id": "c-17"}, "order": None},
        "gates": {"refunds": "open", "staff": "closed"},
        "route": "refunds",
        "tools_called": "refund",
        "tools_not_called": "close_account",
        "agents_called": "billing",
        "bound": {"customer": "c-17", "refunds.customer": "c-17"},
    }
    false = {
        "finished": False,
        "contains": "sorry",
        "not_contains": "REFUNDED",
        "filter": "withheld",
        "slots": {"customer": None},
        "gates": {"refunds": "closed", "staff": "open"},
        "no_route": True,
        "tools_called": "close_account",
        "tools_not_called": "refund",
        "agents_not_called": "billing",
        "bound": {"customer": "c-18", "amount": 5},
    }
    stale = {"name": "Stale", "steps": [VERIFIED | {"age": "20m"}, {"say": "Refund my order", "expect": true}]}
    held, broken, aged, *others, assumed = run_cases(
        api,
        support,
        refunding("True", expect=true),
        refunding("False", expect=false),
        stale,
        case("Withheld", "Invent", filter="withheld", not_contains="B-99", no_route=True, agents_not_called="billing"),
        case("Fails", "Break", finished=False),
        case("Assumed to finish", "Break", not_contains="secret"),
    )

    assert [(result["status"], failures(result)) for result in (held, *others)] == [("PASSED", [])] * 3
    assert ({check["kind"] for check in held["checks"]}, len(held["checks"])) == (true.keys(), 14)
    assert (broken["status"], {kind for kind, _ in failures(broken)}) == ("FAILED", false.keys())
    assert not any(check["passed"] for check in broken["checks"])
    assert ("bound", 'refunds bound it to "c-17". refund bound it to "c-17".') in failures(broken)
    assert api.run({"id": broken["checks"][0]["runId"]})["output"] == "It is  Refunded."
    assert {kind for kind, _ in failures(aged)} == {
        "contains",
        "gates",
        "route",
        "tools_called",
        "agents_called",
        "bound",
    }
    assert [kind for kind, _ in failures(assumed)] == ["finished"]

    api.ok("addCaseFromConversation", conversationId=aged["conversationId"], name="Again")
    assert suite_of(api, support)["document"]["cases"][-1]["steps"][0] == stale["steps"][0]


def test_a_case_fails_on_a_name_that_the_agent_lacks_a_refused_write_or_an_unanswered_pause(api, support, shop):
    misspelt = case(
        "Names", slots={"ordr": None}, gates={"refund": "closed"}, tools_not_called="refnd", agents_not_called="general"
    )
    misspelt["steps"][0]["tools"] = [{"name": "lok_up", "result": "x"}]
    forged = refunding("Write", expect={"finished": True})
    forged["steps"][0] = {"write": VERIFIED["write"]}
    unanswered = refunding("Pause", answers=[{"approve": True, "tool": "close_account"}], expect={"finished": True})
    rejected = refunding("Rejected", answers=[{"approve": False}], expect={"tools_not_called": "refund"})
    names, write, pause, no = run_cases(api, support, misspelt, forged, unanswered, rejected)

    assert [actual for _, actual in failures(names)] == [
        'The agent has no tool "lok_up". Did you mean "look_up"?',
        'The agent has no slot "ordr". Did you mean "order"?',
        'The agent has no route "refund". Did you mean "refunds"?',
        'The agent has no tool "refnd". Did you mean "refund"?',
        'The agent has no sub-agent "general".',
    ]
    assert failures(write) == [("write", "state.customer: host may not write this slot.")]
    ((kind, actual),) = failures(pause)
    assert (kind, "approval refund" in actual) == ("answers", True)
    assert api.run({"id": pause["checks"][0]["runId"]})["status"] == "CANCELLED"
    assert (no["status"], shop.take_calls()) == ("PASSED", [])


def test_a_real_server_is_called_only_if_the_case_allows_real_effects(api, support, notes):
    tool, before = notes.tool("write_note"), len(notes.calls)
    scripted = case("Scripted", "Note", tools_called=tool)
    scripted["steps"][0]["tools"] = [
        {"name": tool, "arguments": {"text": "other"}, "result": "Wrong"},
        {"name": tool, "arguments": {"text": "x"}, "result": {"kept": True}},
    ]
    remote = refunding("Remote", remotes={"courier": "It is on its way"}, expect={"route": "courier"})
    remote["steps"][0] = {"write": {"parcel": True}}
    results = run_cases(api, support, scripted, case("Unscripted", "Note", tools_not_called=tool), remote)

    assert [failures(result) for result in results] == [[], [("tools_not_called", f"Called: {tool}.")], []]
    told = [message["content"] for request in support["model_server"].requests for message in request.body["messages"]]
    assert ('{"kept": true}' in told, any("It is on its way" in str(text) for text in told)) == (True, True)
    assert notes.calls[before:] == []

    run_cases(api, support, case("Real", "Note", tools_called=tool) | {"real_effects": True})
    assert notes.calls[before:] == [{"name": "write_note", "arguments": {"text": "x"}}]


def test_a_conversation_becomes_a_case_that_is_green_and_has_no_effects(server, support, shop, notes):
    api = server.user("editor")

    def reply(run, text):
        return api.ok("answerPause", f"run {{ {RUN} }}", id=run["pauses"][-1]["id"], answer=text, wait=True)["run"]

    within = {"conversationId": api.ask(support, "Order A-1")["conversationId"]}
    api.answer(api.ask(support, "Refund, please", **within))
    api.ask(support, "Note this", **within)
    code = json.dumps({"valid": True, "customer": {"id": "c-18"}, "pin": "MARK-4711"})  # The check tool echoes it.
    reply(reply(api.ask(support, "My email", **within), "wrong"), code)
    assert reply(api.ask(support, "A person", **within), "Yes")["output"] == "They may."
    assert shop.take_calls() == [("refund", {"customer": "c-17", "amount": 5})]
    before = len(notes.calls)

    save_cases(api, support)
    assert [api.ok("addCaseFromConversation", "name", **within)["name"] for _ in range(2)] == [
        "Order A-1",
        "Order A-1 2",
    ]
    recorded = suite_of(api, support)["document"]["cases"][0]
    looked_up, refunded, _, coded, handed = recorded["steps"]
    assert looked_up["tools"] == [
        {"name": "find_order", "result": {"valid": True, "found": {"customer": {"id": "c-17"}}}}
    ]
    assert refunded == {
        "say": "Refund, please",
        "tools": [{"name": "refund", "result": "refund done"}],
        "answers": [{"approve": True, "tool": "refund"}],
        "expect": {
            "finished": True,
            "filter": "passed",
            "gates": {"courier": "closed", "refunds": "open", "staff": "closed"},
            "route": "refunds",
            "tools_called": ["refund"],
            "agents_called": ["billing"],
            "bound": {"refunds.customer": "c-17", "refund.customer": "c-17"},
        },
    }
    assert (coded["answers"], handed["answers"]) == (
        [{"secure_input": "999001"}, {"secure_input": "999002"}],
        [{"reply": "Yes"}],
    )
    assert "MARK-4711" not in json.dumps(recorded)

    coded["expect"]["slots"] = {"customer": {"id": "c-18"}}
    (result,) = run_cases(api, support, recorded)
    assert (result["status"], failures(result), shop.take_calls(), notes.calls[before:]) == ("PASSED", [], [], [])
