import json

import pytest

from tests.support.client import data_of
from tests.support.installation import unique
from tests.support.support_agent import FILES, SupportAgent

pytestmark = pytest.mark.heavy

SUPPORT = {"id": "support"}


def test_the_support_agent_of_the_docs_runs_end_to_end(installation, model_server):
    support = SupportAgent(installation, model_server)
    api = support.server.api
    model_server.reply("", calls=[("set_request", {"value": "Refund A-2002"}), ("forward_request", {})])
    model_server.reply("Order A-2002 is refunded.")
    run = api.ask(SUPPORT, "I am customer C-2. Refund A-2002.")
    assert (run["agentVersion"], run["childIds"], run["pauses"]) == (1, [], [])
    assert "A-2002" not in run["output"]

    support.script_refund()
    run = api.ask(SUPPORT, "I am first@example.com. Refund my kettle.", conversationId=run["conversationId"])
    run = api.reply(api.reply(run, "00000000"), support.code)
    assert run["pauses"][-1]["arguments"] == {"customer_id": "C-1", "order": "A-1001"}
    assert ("kettle, 40" in model_server.requests[-1].text, "lamp" in model_server.requests[-1].text) == (True, False)
    assert support.lines("refunds.txt") == []
    run = api.answer(run)
    assert (run["output"], support.lines("refunds.txt")) == ("Order A-1001 is refunded.", ["C-1 A-1001"])
    assert support.code not in installation.dump()

    support.script_handoff()
    run = api.ask(SUPPORT, "Can I collect a lamp?", conversationId=run["conversationId"])
    assert api.query("{ inboxLabels }") == ["Front desk"]
    run = api.reply(run, "On weekdays.")
    assert (run["output"], data_of(run, "route_taken")[0]["route"]) == ("Yes, on weekdays.", "staff")
    assert api.ask(SUPPORT, target="HEAD")["agentVersion"] is None


def test_a_plan_does_not_miss_the_tools_of_a_server_that_it_creates(api):
    sources = [{"path": file.name, "text": file.read_text()} for file in sorted(FILES.glob("*.yaml"))]
    text = json.dumps(sources).replace("shop__refund", "gone__refund").replace("shop", unique("shop"))
    query = "query($sources: [SourceInput!]!) { planDocuments(input: {sources: $sources}) { warnings { message } } }"
    warnings = [warning["message"] for warning in api.query(query, sources=json.loads(text))["warnings"]]
    assert [message for message in warnings if "no tool" in message] == ['There is no tool "gone__refund".']
