"""What a visitor's conversation runs, and what they see of it."""

import gzip
import json

from retinue.runtime.attempt.public_errors import OUT_OF_ORDER
from retinue.serving.widget.views import text_color
from retinue.spec.flows.output_filter import WITHHELD
from retinue.turns.markdown import blocks, plain_text
from retinue.turns.public import FAILED
from tests.support.client import results
from tests.support.memory import add_entry, texts
from tests.support.publishing import FINISH, publish, publishable
from tests.support.visitors import TRUSTS_HOST, Visitor, embedded, identity_token


def paragraph(*children):
    return {"tag": "p", "children": list(children)}


def test_the_script_is_under_20_kb_gzipped_and_can_be_cached(api):
    script = api.http.get("/widget/widget.js")
    assert (script.headers["content-encoding"], "attachShadow" in script.text) == ("gzip", True)
    assert len(gzip.compress(script.content, 6)) < 20_000
    assert api.http.get("/widget/widget.js", headers={"If-None-Match": script.headers["etag"]}).status_code == 304


def test_a_conversation_stays_on_its_version_until_a_rollback_withdraws_it(server, api, model, model_server):
    agent, key = embedded(api, model, systemPrompt="v1")

    def prompt_for(visitor):
        visitor.ask()
        return model_server.requests[-1].messages[0][1]

    early, late, latest = (Visitor(server, key) for _ in range(3))
    agent = api.update(agent, systemPrompt="v2")
    assert prompt_for(early) == "v1"
    api.update(publish(api, agent), systemPrompt="The head")
    assert (prompt_for(early), prompt_for(late)) == ("v1", "v2")
    api.ok("rollbackAgent", id=agent["id"], expectedVersion=2, version=1)
    assert [prompt_for(visitor) for visitor in (early, late, latest)] == ["v1"] * 3
    assert (len(late.turns), len(model_server.requests[-2].messages)) == (2, 4)
    assert late.post("turns", message="Hi", target="HEAD").status_code == 400


def test_no_head_is_reached_through_a_sub_agent_or_a_delegated_child(server, api, model, model_server):
    worker = publish(api, publishable(api, model, systemPrompt="Live worker", finish=FINISH))
    helper = publish(api, publishable(api, model, systemPrompt="Live helper"))
    unpublished = publishable(api, model, systemPrompt="MARK-head")
    routes = {"work": {"task": "Work", "agent": worker["id"]}}
    tools = {"mode": "SELECTED", "allowed": ["delegate"], "agents": [helper["id"], unpublished["id"]]}
    _, key = embedded(api, model, routes=routes, tools=tools)
    for agent in (worker, helper):
        api.update(agent, systemPrompt="MARK-head")
    model_server.call("delegate", agent=unpublished["id"], task="Help")
    model_server.call("delegate", agent=helper["id"], task="Help")
    model_server.reply("MARK-said-below")
    model_server.call("forward_request")
    model_server.call("finish", result={"accepted": True})
    model_server.reply("Done.")
    visitor = Visitor(server, key)
    run = api.run(visitor.ask())

    assert (run["status"], len(run["childIds"]), OUT_OF_ORDER in results(run)[0]) == ("SUCCEEDED", 2, True)
    prompts = [request.messages[0][1] for request in model_server.requests]
    assert (prompts[2], prompts[4]) == ("Live helper", "Live worker")
    assert not any("MARK-head" in request.text for request in model_server.requests)
    for hidden in ("MARK", "delegate", "forward_request", worker["id"], run["childIds"][0], *model.values()):
        assert hidden not in visitor.seen


def test_a_visitors_run_reads_memory_and_writes_none(server, api, model, model_server):
    agent, key = embedded(api, model, memory={"mode": "READ_WRITE"})
    space = f"agent:{agent['id']}"
    add_entry(api, space, "Kettles ship on Mondays")
    model_server.call("memory_remember", text="MARK-visitor")
    turn = Visitor(server, key).ask("When do kettles ship? MARK-visitor")
    assert "Mondays" in model_server.requests[0].text
    assert api.run(turn, "status extraction { status }") == {"status": "SUCCEEDED", "extraction": None}
    assert texts(api, space) == ["Kettles ship on Mondays"]

    model_server.call("memory_remember", text="From staff")
    api.ask(agent)
    assert "From staff" in texts(api, space)


def test_an_answer_streams_one_turn_at_a_time_and_can_be_rated(server, api, model, model_server):
    visitor = Visitor(server, embedded(api, model)[1])
    gate = model_server.hold("Kettles **ship** soon")
    turn = visitor.say()
    with visitor.events(turn) as events:
        assert next(events) == ("edit", {"anew": True, "add": [[0, {"tag": "p"}], [1, "Kettles"]]})
        assert visitor.post("turns", message="And?").status_code == 409
        assert visitor.post(f"turns/{turn['id']}/rating", rating="up").status_code == 409
        gate.set()
        *_, (_, ended) = events
    assert ended["blocks"] == [paragraph("Kettles ", {"tag": "strong", "children": ["ship"]}, " soon")]

    for rating, status, stored in [("down", 204, "down"), ("great", 400, "down"), (None, 204, None)]:
        assert visitor.post(f"turns/{turn['id']}/rating", rating=rating).status_code == status
        assert visitor.turns == [ended | {"rating": stored}]
    bodies = [b"{", b"[]", b'{"message": " "}', b'{"message": "\\u0000"}', json.dumps({"message": "x" * 8_001})]
    assert [visitor.request("POST", "turns", content=body).status_code for body in bodies] == [400] * 4 + [413]


def test_nothing_streams_under_an_output_filter(server, api, model, model_server):
    _, key = embedded(api, model, publish={"outputFilter": {"patterns": {"order": r"A-\d+"}}})
    visitor = Visitor(server, key)
    model_server.reply("A-1001 is your order")
    with visitor.events(visitor.say()) as events:
        (_, text), (_, turn) = events
    assert (text["add"], turn["blocks"]) == ([[0, {"tag": "p"}], [1, WITHHELD]], [paragraph(WITHHELD)])
    assert (visitor.turns[0]["answer"], "A-1001" in visitor.seen) == (WITHHELD, False)


def test_neither_an_upstream_error_nor_a_blocker_reaches_a_visitor(server, api, model, model_server):
    visitor = Visitor(server, embedded(api, model)[1])
    model_server.reply("MARK-upstream", status=400)
    turn = visitor.ask()
    assert (turn["status"], turn["answer"]) == ("failed", FAILED)
    assert "MARK-upstream" in api.run(turn)["problem"]["message"]
    api.ok("deleteProvider", id=model["provider"], expectedRevision=1)
    assert visitor.post("turns", message="Hi").json()["problems"][0]["code"] == "NOT_READY"
    assert [hidden for hidden in ("MARK", *model.values()) if hidden in visitor.seen + str(visitor.turns)] == []


def test_the_hosts_token_is_good_once_and_its_refusal_names_no_verifier(server, api, model):
    _, key = embedded(api, model, **TRUSTS_HOST)
    visitor, token = Visitor(server, key), identity_token("C-9")
    assert "C-9" in json.dumps(api.run(visitor.ask(identity_token=token))["events"])
    for bad in (token, "nonsense"):
        problem = {"code": "FORBIDDEN", "message": "Your sign-in could not be confirmed.", "path": "identity_token"}
        assert Visitor(server, key).post("turns", message="Hi", identity_token=bad).json() == {"problems": [problem]}


def test_markdown_keeps_markup_as_text_and_has_only_web_and_mail_links():
    assert blocks("<img src=x onerror=go()>") == [paragraph("<img src=x onerror=go()>")]
    links = json.dumps(blocks("[a](javascript:go()) [b](/logout) [c](tel:1) ![d](https://x.example/d) <mailto:e@f.g>"))
    assert (links.count('"href"'), '"img"' in links, '"href": "mailto:e@f.g"' in links) == (2, False, True)
    assert plain_text("# Hi\n\n1. **One**\n2. [Two](https://x.example)") == "Hi\nOne\nTwo"
    for nested in ("*" * 3_000 + "deep" + "*" * 3_000, "*a **b " * 500 + "deep" + " c** d*" * 500):
        assert "deep" in json.dumps(blocks(nested))


def test_text_is_readable_on_any_colour():
    # By WCAG's formula, #767676 is the lightest grey that carries white text, and #747474 too dark for black.
    white, black = ["#000000", "#747474", "#2457d6", "#0000ff"], ["#ffffff", "#777777", "#FF0000", "#00aa00"]
    assert [text_color(color) for color in white + black] == ["#ffffff"] * 4 + ["#000000"] * 4
