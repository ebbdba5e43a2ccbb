import asyncio

import pytest
from sqlmodel import col, select

from retinue import RetinueError, Run, RunPaused, wiring
from retinue import agent as call_agent
from retinue.conversations.content import Content
from retinue.notices.tables import Notice
from retinue.resolver.resolution import Selection
from retinue.runtime.options import CallOptions, Script
from retinue.runtime.start.accept import RunRequest, start_run
from tests.support.client import data_of, faults
from tests.support.installation import unique
from tests.support.model_server import ANSWER

pytestmark = pytest.mark.heavy

INBOX = """query($label: String) { inbox(label: $label) { totalCount
    nodes { id kind reason label message transcript { message output } } } }"""


def front_desk(api, model, human, **fields):
    return api.create(model=model, routes={"staff": {"human": human}}, **fields)


@pytest.mark.parametrize("shows", [True, False])
def test_a_responder_sees_the_conversation_only_if_the_route_shows_it(server, api, model, model_server, shows):
    label, responder = unique("Team <b>"), server.user("responder")
    agent = front_desk(api, model, {"inbox": label, "transcript": shows})
    first = api.ask(agent, "MARK-first", endUser="a-customer")
    model_server.call("request_human", question="Are we open on Sundays?")
    run = api.ask(agent, "MARK-second", conversationId=first["conversationId"])

    (pause,) = responder.query(INBOX, label=label)["nodes"]
    assert (pause["kind"], pause["reason"]) == ("HANDOFF", "Are we open on Sundays?")
    turns = [{"message": "MARK-first", "output": ANSWER}, {"message": "MARK-second", "output": None}]
    assert (pause["transcript"], pause["message"]) == ((turns, "MARK-second") if shows else (None, ""))
    page = responder.http.get("/inbox", params={"label": label}).text
    assert ("Sundays" in page, "MARK-" in page, "<b>" in page) == (True, shows, False)
    assert label in responder.query("{ inboxLabels }")
    assert responder.query(INBOX, label="Another") == {"totalCount": 0, "nodes": []}

    assert faults(responder.send("answerPause", id=pause["id"], approve=True)) == [("INVALID", "answer")]
    assert faults(responder.send("answerPause", id=pause["id"], approve=False)) == [("INVALID", "approve")]
    responder.ok("answerPause", id=pause["id"], answer="Until noon.")
    assert faults(responder.send("answerPause", id=pause["id"], answer="No.")) == [("CONFLICT", "id")]
    responder.close()
    assert api.wait(run)["status"] == "SUCCEEDED"
    assert "Until noon." in model_server.requests[-1].messages[-1][1]


@pytest.mark.usefixtures("in_process")
def test_a_timeout_ends_the_turn_without_asking_the_model_again(api, model, model_server, advance):
    model_server.call("request_human", question="Anyone?")
    with pytest.raises(RunPaused) as paused:
        call_agent("Hi", agent_id=front_desk(api, model, {"timeout": "10m"})["id"])
    run = Run(paused.value.run_id)
    advance(minutes=9)
    with pytest.raises(RunPaused, match="Anyone"):
        run.result()
    advance(minutes=1)
    with pytest.raises(RetinueError, match="expired"):
        run.reply("Too late")
    assert run.result() not in ("", ANSWER)
    assert len(model_server.requests) == 1
    assert data_of(api.run({"id": run.id}), "target_returned")[0]["status"] == "timed_out"


@pytest.mark.usefixtures("in_process")
def test_text_is_no_answer_to_an_approval(api, model, model_server):
    agent = api.create(model=model, tools={"resources": {"calculator": {"permission": "always_ask"}}})
    model_server.call("calculator", expression="1 + 1")
    with pytest.raises(RunPaused) as paused:
        call_agent("Hi", agent_id=agent["id"])
    with pytest.raises(RetinueError, match="a yes or a no"):
        paused.value.reply("no")
    assert paused.value.answer(False) == ANSWER


def test_a_handoff_inside_a_sub_agent_survives_a_restart(installation, model_server):
    server = installation.serve()
    api, model = server.api, server.api.add_provider(model_server)
    schema = {"type": "object", "properties": {"said": {"type": "string"}}}
    none = {kind: {"mode": "NONE"} for kind in ("tools", "skills", "mcp")}
    child = front_desk(api, model, {"transcript": True}, finish={"schema": schema}, **none)
    api.ok("publishAgent", id=child["id"], expectedRevision=1)
    parent = api.create(model=model, routes={"on": {"agent": child["id"], "task": "Ask staff."}})
    model_server.call("forward_request")
    model_server.call("request_human", question="May we?")
    model_server.call("finish", result={"said": "yes"})
    run = api.ask(parent, "MARK-visitor")
    assert run["status"] == "PAUSED"
    server.kill()

    api = installation.serve().api
    (pause,) = api.query(INBOX)["nodes"]
    assert pause["transcript"] == [{"message": "MARK-visitor", "output": None}]
    run = api.reply(run, "You may.")
    assert (run["output"], len(run["childIds"]), len(run["pauses"])) == (ANSWER, 1, 1)
    _, _, resumed, last = model_server.requests
    assert ("You may." in resumed.text, "MARK-visitor" in resumed.text) == (True, False)
    assert "yes" in last.messages[-1][1]


def test_notices_are_queued_with_the_pause_and_a_test_run_disturbs_nobody(shared, api, model, model_server):
    label = unique("Team")
    agent = front_desk(api, model, {"inbox": label, "notify": ["discord"]})
    assert ("NOT_READY", "routes.staff.human.notify") in faults(agent["readiness"]["warnings"])

    async def as_test(database):
        async with wiring.as_command(database) as command:
            request = RunRequest(Content.of("Hi"), Selection(agent["id"]), options=CallOptions(script=Script()))
            run = await database.write(start_run, await database.read(wiring.operator), request, command.launcher)
            await command.feed.settled(run.id)
            return api.run({"id": run.id})

    model_server.call("request_human", question="MARK-question")
    model_server.call("request_human", question="MARK-question")
    with shared.database() as database:
        real, tested = (run["pauses"][0]["id"] for run in (api.ask(agent), asyncio.run(as_test(database))))
        with database.reading() as session:
            notices = session.exec(select(Notice.pause_id, Notice.text).where(col(Notice.pause_id).in_([real, tested])))
            assert list(notices) == [(real, f"{agent['name']} is waiting for a person ({label}).")]
    assert [pause["id"] for pause in api.query(INBOX, label=label)["nodes"]] == [real]
    for pause_id in (real, tested):
        api.ok("answerPause", id=pause_id, answer="Yes.", wait=True)


@pytest.mark.usefixtures("in_process")
def test_the_chat_and_python_show_the_staffs_words_beside_a_failure(api, model, model_server):
    model_server.call("request_human", question="When?")
    model_server.reply("MARK-upstream", status=400)
    run = api.reply(api.ask(front_desk(api, model, {})), "On Monday.")
    page = api.http.get(f"/agents/{run['agentId']}/chat", params={"conversation": run["conversationId"]}).text
    assert ("<p>On Monday.</p>" in page, "MARK-upstream" in page) == (True, True)
    with pytest.raises(RetinueError, match="On Monday"):
        Run(run["id"]).result()
