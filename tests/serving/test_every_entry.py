"""What holds at all public entries alike."""

import csv
import io
import json

import openai
import pytest

from retinue.runtime.attempt.public_errors import OUT_OF_ORDER
from retinue.runtime.events import CUT_OFF
from retinue.serving.admission import UNAVAILABLE
from tests.support.adapters import shell, with_adapter
from tests.support.chat_services import Receiver
from tests.support.client import data_of, results
from tests.support.installation import unique
from tests.support.model_server import ANSWER
from tests.support.protocols import A2AClientError, Chat, Peer, request, served, with_key
from tests.support.publishing import BARE, FINISH, publish, publishable
from tests.support.visitors import Visitor, embed_key, embedded
from tests.support.work import runs_of


@pytest.fixture
def channel():
    with Receiver() as receiver:
        yield receiver


def test_at_the_monthly_ceiling_each_turns_its_caller_away_and_names_no_amount(server, api, model, channel):
    agent = served(api, model, budget={"monthlyTokens": 18})
    visitor = Visitor(server, embed_key(api, agent))
    assert visitor.ask()["answer"] == ANSWER

    refused = visitor.post("turns", message="More")
    assert (refused.status_code, refused.json()["problems"][0]["message"]) == (429, UNAVAILABLE)
    assert int(refused.headers["Retry-After"]) > 0
    for ask in (Chat(server, agent).say, *(Peer(server, agent, version).say for version in ("1.0", "0.3"))):
        with pytest.raises((openai.RateLimitError, A2AClientError), match="429"):
            ask("Hi")
    assert (channel.attach(api, agent).ask("Hi"), len(runs_of(api, agent))) == (UNAVAILABLE, 1)


def test_an_approval_is_the_staffs_to_give_and_its_call_stays_hidden(server, api, model, model_server, channel):
    asks = {"calculator": {"permission": "always_ask"}}
    agent = served(api, model, tools={"mode": "SELECTED", "allowed": ["calculator"], "resources": asks})
    visitor, chat, peer = Visitor(server, embed_key(api, agent)), Chat(server, agent), Peer(server, agent)
    told = []
    for ask in (lambda text: visitor.ask(text)["waiting"]["text"], chat.say, peer.say, channel.attach(api, agent).ask):
        model_server.call("calculator", expression="4711 + 1")
        told.append(ask("Add up"))
    assert all(text.startswith("A person will answer") for text in told)
    (turn,) = visitor.turns
    assert [visitor.post(f"inputs/{turn['waiting']['id']}", value=v).status_code for v in ("yes", None)] == [404, 404]
    assert (chat.say("yes"), peer.state) == (told[1], "INPUT_REQUIRED")

    for run in runs_of(api, agent):
        assert results(api.answer(api.run(run))) == ["4712"]
    peer.get(peer.task.id)
    assert {visitor.settled(turn)["answer"], chat.say("News?"), peer.said, channel.next_reply().text} == {ANSWER}
    assert "calculator" not in f"{visitor.seen} {peer.events} {chat.messages} {channel.replies}"


def test_a_visitors_model_learns_of_no_head_and_of_no_other_models_failure(server, api, model, model_server):
    word = unique("trade")
    worker = publish(api, publishable(api, model, description=f"Live {word}", finish=FINISH))
    capped = publish(api, publishable(api, model, budget={"monthlyTokens": 18}))
    api.ask(capped)
    api.update(worker, description=f"MARK-head {word}")
    publishable(api, model, description=f"MARK-unpublished {word}")
    tools = {"mode": "SELECTED", "allowed": ["delegate", "list_agents"], "agents": [capped["id"]]}
    _, key = embedded(api, model, routes={"work": {"task": "Work", "agent": worker["id"]}}, tools=tools)
    model_server.call("list_agents", search=word)
    model_server.call("delegate", agent=capped["id"], task="Help")
    model_server.call("delegate", agent=worker["id"], task="Help")
    model_server.reply("MARK-upstream", status=400)
    model_server.call("forward_request")
    model_server.reply("MARK-upstream", status=400)
    run = api.run(Visitor(server, key).ask())

    listed, *failures = results(run)
    assert (f"Live {word}" in listed, [OUT_OF_ORDER in text for text in failures]) == (True, [True] * 3)
    assert [text for text in ("MARK", model["provider"], "ceiling") if text in model_server.requests[-1].text] == []
    assert "MARK-upstream" in data_of(run, "target_returned")[0]["reason"]


def test_what_an_adapter_prints_is_streamed_once(server, api, tmp_path):
    script = f"echo Hello; until [ -e {tmp_path}/seen ]; do sleep 0.05; done"
    pieces = Chat(server, with_key(api, publish(api, with_adapter(api, shell(script), **BARE)))).pieces("Hi")
    first = next(pieces)
    (tmp_path / "seen").touch()
    assert (first + "".join(pieces)).split() == ["Hello"]


def test_a_preview_ends_when_its_editor_may_no_longer_edit(server, api, model):
    agent, editor = served(api, model), server.user("editor")
    token = editor.http.post(f"/agents/{agent['id']}/widget/preview/visitors").json()["token"]
    editor.close()

    def status():
        return request(server, {"key": token}, "GET", "/widget/conversation").status_code

    assert status() == 200
    api.ok("updateUser", id=editor.id, expectedRevision=1, role="VIEWER")
    assert status() == 401


def test_an_answer_that_was_cut_off_is_marked_everywhere(shared, server, api, model, model_server, channel):
    agent = served(api, model)
    visitor, chat, peer = Visitor(server, embed_key(api, agent)), Chat(server, agent), Peer(server, agent)
    channel.attach(api, agent)
    for finish, cut in (("length", True), ("stop", False)):
        for _ in range(6):
            model_server.reply("Half a", finish=finish)
        turn = visitor.ask()
        assert (turn["truncated"], api.run(turn, "truncated")["truncated"]) == (cut, cut)
        chat.ask("Whole")
        chat.say("Streamed")
        assert {chat.completion.choices[0].finish_reason, chat.chunks[-1].choices[0].finish_reason} == {finish}
        peer.say("Hi")
        for task in (peer.task, peer.get(peer.task.id)):
            assert dict(task.artifacts[0].metadata) == ({"truncated": True} if cut else {})
        assert channel.ask("Hi") == (f"Half a\n\n({CUT_OFF})" if cut else "Half a")
        assert ("Cut off" in api.http.get(f"/runs/{turn['id']}").text) == cut
        assert json.loads(shared.cli("run", agent["id"], "Hi", "--json").partition(CUT_OFF)[0])["truncated"] == cut
    assert api.http.get(f"/agents/{agent['id']}/activity").text.count("Cut off") == 6
    rows = csv.DictReader(io.StringIO(api.http.get(f"/agents/{agent['id']}/activity.csv").text))
    assert [row["truncated"] for row in rows] == ["0"] * 6 + ["1"] * 6


def test_a_calling_model_is_told_that_an_answer_was_cut_off(api, model, model_server):
    worker = api.create(model=model)
    tools = {"mode": "SELECTED", "allowed": ["delegate"]}
    router, manager = (
        api.create(model=model, **fields) for fields in ({"routes": {"on": {"agent": worker["id"]}}}, {"tools": tools})
    )
    for agent, call in (
        (router, ("forward_request", {})),
        (manager, ("delegate", {"agent": worker["id"], "task": "Go"})),
    ):
        model_server.reply("", calls=[call])
        model_server.reply("Half a", finish="length")
        run = api.ask(agent)
        assert (CUT_OFF in results(run)[0], api.run(run, "truncated")["truncated"]) == (True, False)
