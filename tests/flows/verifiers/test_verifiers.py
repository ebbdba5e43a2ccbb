import json
import os
import pty
import re
import subprocess
import termios
import time

import pytest
from joserfc import jwt
from joserfc.jwk import OctKey
from sqlmodel import select

from retinue import Conversation, RetinueError, Run, RunPaused, wiring
from retinue import agent as call_agent
from retinue.runtime.pauses.pauses import _place, answer_pause
from retinue.runtime.tables import Step
from tests.support.client import RUN, data_of, faults
from tests.support.installation import eventually, unique
from tests.support.model_server import ANSWER
from tests.support.notes import Notes
from tests.support.support_agent import forked

pytestmark = pytest.mark.own_catalog

SECRET = "a secret that the host and Retinue share"


class Desk:
    def __init__(self, api, folder):
        self.folder = folder
        api.ok("createMcpServer", id="desk", connectTimeoutSeconds=120, **forked("tests.support.desk_program", folder))

    def calls(self, tool, first):
        return [call[2:] for call in Notes(self.folder / "calls.jsonl").all() if call[:2] == [tool, first]]


@pytest.fixture(scope="module", autouse=True)
def desk(shared):
    return Desk(shared.servers[0].api, shared.folder)


@pytest.fixture
def email():
    return f"{unique('known')}@example.com"


def by_code(api, model, **fields):
    trusted = {"set_by": ["verifier:code"]}
    state = {
        "email": {"type": "email"},
        "customer": {"type": "subject", **trusted},
        "proved": {"type": "email", **trusted},
    }
    writes = {"proved": "input.email", "customer": "result.customer"}
    verifier = {"kind": "mcp_code", "connector": "desk", "email_slot": "email", "writes": writes} | fields
    return api.create(model=model, state=state, verifiers={"code": verifier})


def script_code(model_server, email):
    model_server.reply("", calls=[("set_email", {"value": email}), ("verify_code", {})])


def told(model_server):
    """The last tool result that the model read."""
    return model_server.requests[-1].messages[-1][1]


def written(run):
    return {data["writer"]: data["values"] for data in data_of(run, "state_written") if data["writer"] != "llm"}


def sealed_inputs(installation):
    with installation.database() as database, database.reading() as session:
        steps = [step for step in session.exec(select(Step)) if isinstance(step.data, dict) and "sealed" in step.data]
        return [database.keyring.open(step.data["sealed"], _place(step.run_id, step.key)) for step in steps]


def everything(installation):
    """All tables and the log, in lower case, once it is known that no sealed secure input hides in them."""
    assert sealed_inputs(installation) == []
    return installation.dump().lower()


def test_a_code_reaches_only_the_check_tool_and_is_in_no_table_once_checked(
    shared, api, desk, model, model_server, email
):
    wrong, right = unique("WRONG"), unique("RIGHT")
    script_code(model_server, email)
    run = api.ask(by_code(api, model))
    offered = model_server.requests[0].tools
    assert offered["verify_code"]["parameters"]["properties"] == {}
    assert not {"desk__send_code", "desk__check_code"} & offered.keys()

    run = api.reply(run, wrong)
    assert (run["status"], written(run)) == ("PAUSED", {})
    assert run["pauses"][-1]["reason"].endswith("4 attempts left.")
    gate = model_server.hold()
    api.ok("answerPause", id=run["pauses"][-1]["id"], answer=f" {right}\n")
    api.until(run, "text_delta")
    stored = everything(shared)  # While the run, its steps and its workflow are still there.
    gate.set()
    run = api.wait(run)

    assert desk.calls("check", email) == [[wrong], [right]]
    assert len(desk.calls("send", email)) == 1
    assert written(run) == {"verifier:code": {"proved": email, "customer": {"id": "C-1", "proof": "by ***REDACTED***"}}}
    seen = stored + "".join(request.text for request in model_server.requests).lower() + json.dumps(run).lower()
    assert email in stored
    assert [text for text in (wrong.lower(), right.lower(), "mark-") if text in seen] == []


def test_only_the_conversations_person_may_give_a_secure_input(server, api, model, model_server, email):
    script_code(model_server, email)
    run = api.ask(by_code(api, model))
    pause = run["pauses"][0]
    assert (pause["kind"], pause["tool"]) == ("SECURE_INPUT", None)
    assert pause["id"] not in str(api.query("{ inbox { nodes { id } } }"))
    other = server.user("admin")
    assert 'type="password"' not in other.http.get(f"/runs/{run['id']}").text
    assert faults(other.send("answerPause", id=pause["id"], answer="RIGHT-1")) == [("FORBIDDEN", "id")]
    other.close()
    assert faults(api.send("answerPause", id=pause["id"], answer=" ")) == [("INVALID", "answer")]
    assert api.answer(run, False)["pauses"][0]["outcome"] == "declined"


def test_a_code_that_waits_to_be_checked_is_sealed_and_goes_with_a_cancelled_run(
    shared, api, model, model_server, email
):
    class NoLauncher:
        lease = "a process that is slow to begin"

        def launch(self, *_):
            pass

    script_code(model_server, email)
    run, code = api.ask(by_code(api, model)), unique("RIGHT")
    with shared.database() as database, database.writing() as session:
        answer_pause(session, wiring.operator(session), run["pauses"][0]["id"], None, code, NoLauncher())
    assert sealed_inputs(shared) == [code]
    assert code not in shared.dump()
    api.ok("cancelRun", id=run["id"])
    assert sealed_inputs(shared) == []


def test_known_and_unknown_addresses_look_alike(api, model, model_server, email):
    agent = by_code(api, model, max_attempts=1)

    def experience(address):
        script_code(model_server, address)
        run = api.reply(api.ask(agent), "WRONG-1")
        events = [(event["kind"], event["data"]) for event in run["events"]["nodes"]]
        text = json.dumps([events, run["pauses"], told(model_server)]).replace(address, "")
        return re.sub(r'(run|pause)_\w{10,}|"at": "[^"]+"', "", text)

    assert experience(email) == experience(f"un{email}")
    assert told(model_server).startswith("Not verified")


def test_a_new_code_gives_no_new_guesses(api, desk, model, model_server, email):
    agent = by_code(api, model, max_attempts=2)
    script_code(model_server, email)
    model_server.call("verify_code")
    model_server.call("verify_code")
    run = api.reply(api.answer(api.reply(api.ask(agent), "WRONG-1"), False), "WRONG-2")
    assert (run["status"], len(desk.calls("send", email))) == ("SUCCEEDED", 2)
    script_code(model_server, f"{email}.org")
    assert api.ask(agent, conversationId=run["conversationId"])["pauses"] == []
    assert "too many wrong tries" in told(model_server)
    assert desk.calls("send", f"{email}.org") == []


def test_changing_the_address_voids_the_code_but_not_what_was_proved(api, desk, model, model_server, email):
    agent, other = by_code(api, model), f"un{email}"
    script_code(model_server, other)
    script_code(model_server, email)
    model_server.call("set_email", value=other)
    first = api.ask(agent)
    second = api.answer(first, False)
    assert faults(api.send("answerPause", id=first["pauses"][0]["id"], answer="RIGHT-1")) == [("CONFLICT", "id")]
    assert written(api.reply(second, "RIGHT-2"))["verifier:code"]["proved"] == email
    assert (desk.calls("check", other), desk.calls("check", email)) == ([], [["RIGHT-2"]])


def test_writes_land_together_or_not_at_all(api, model, model_server, email):
    script_code(model_server, email)
    agent = by_code(api, model, writes={"proved": "input.email", "customer": "result.client"})
    run = api.reply(api.ask(agent), "RIGHT-1")
    assert written(run) == {}
    assert "state.customer" in data_of(run, "notice")[0]["problem"]["message"]
    assert "Not verified" in told(model_server)


@pytest.mark.usefixtures("in_process")
def test_a_code_expires_however_often_it_is_asked_for(api, desk, model, model_server, email, advance):
    script_code(model_server, email)
    with pytest.raises(RunPaused) as first:
        call_agent("Hi", agent_id=by_code(api, model, code_ttl="5m")["id"])
    assert (first.value.kind, first.value.tool) == ("secure_input", None)
    advance(minutes=4)
    with pytest.raises(RunPaused) as second:
        first.value.reply("WRONG-1")
    advance(minutes=1)
    with pytest.raises(RetinueError, match="no longer open: expired"):
        second.value.reply("RIGHT-1")
    assert Run(first.value.run_id).result() == ANSWER
    assert "expired" in told(model_server)
    assert desk.calls("check", email) == [["WRONG-1"]]


@pytest.mark.usefixtures("in_process")
def test_sending_is_limited_by_conversation_and_by_address(api, model, model_server, email, advance):
    agent = by_code(api, model, send_limits={"session": {"max": 1, "per": "10m"}, "email": {"max": 2, "per": "1h"}})

    def is_sent(conversation, address):
        script_code(model_server, address)
        try:
            call_agent("Hi", agent_id=agent["id"], conversation=conversation)
        except RunPaused as pause:
            return pause.answer(False) == ANSWER
        assert "too many" in told(model_server)
        return False

    chat = Conversation()
    assert [is_sent(chat, email), is_sent(chat, f"un{email}")] == [True, False]
    advance(minutes=10)
    assert [is_sent(chat, email), is_sent(Conversation(), email.upper())] == [True, False]
    advance(minutes=50)
    assert is_sent(Conversation(), email)


def test_sending_is_limited_by_ip_address(api, model, model_server, email):
    agent = by_code(api, model, send_limits={"ip": {"max": 1, "per": "1h"}})

    def status(ip):
        script_code(model_server, email)
        return api.ask(agent, visitorIp=ip)["status"]

    assert list(map(status, ["2001:db8::1", "2001:db8::2", "192.0.2.1"])) == ["PAUSED", "SUCCEEDED", "PAUSED"]
    assert faults(api.send("startRun", agentId=agent["id"], message="Hi", visitorIp="me")) == [
        ("INVALID", "visitor_ip")
    ]


def test_the_command_hides_a_code_as_it_is_typed(shared, server, api, desk, model, model_server, email):
    script_code(model_server, email)
    ours, theirs = pty.openpty()
    arguments = ["run", by_code(api, model)["id"], "Hi", "--url", server.url]
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    process = shared.spawn(
        *arguments, env={"RETINUE_TOKEN": shared.token}, fork=True, start_new_session=True, **streams
    )
    os.close(theirs)
    shown = b""
    while b"skips it:" not in shown:
        shown += os.read(ours, 1000)
    eventually(lambda: not termios.tcgetattr(ours)[3] & termios.ECHO)
    os.write(ours, b"RIGHT-typed\n")
    assert process.communicate(timeout=120)[0] == f"{ANSWER}\n"
    assert desk.calls("check", email) == [["RIGHT-typed"]]
    assert b"RIGHT" not in shown + os.read(ours, 1000)
    os.close(ours)


def test_a_crash_during_a_check_costs_the_try_and_repeats_nothing(installation, model_server, email):
    server = installation.serve()
    desk, stall = Desk(server.api, installation.folder), installation.folder / "stall"
    script_code(model_server, email)
    run = server.api.ask(by_code(server.api, server.api.add_provider(model_server)))
    stall.touch()
    server.api.ok("answerPause", id=run["pauses"][0]["id"], answer="RIGHT-lost")
    eventually(lambda: desk.calls("check", email))
    server.kill()
    stall.unlink()
    assert "right-lost" not in everything(installation)

    api = installation.serve().api
    eventually(lambda: len(api.run(run)["pauses"]) == 2)
    assert api.run(run)["pauses"][1]["reason"].endswith("4 attempts left.")
    assert written(api.reply(api.run(run), "RIGHT-again"))
    assert (len(desk.calls("send", email)), desk.calls("check", email)) == (1, [["RIGHT-lost"], ["RIGHT-again"]])


def test_new_conversations_give_one_address_no_new_lookups(api, desk, model, model_server):
    state = {"customer": {"type": "subject", "set_by": ["verifier:order"]}}
    inputs = {name: {"const": value} for name, value in (("order", "A-77"), ("postcode", "S9"), ("shop", "north"))}
    verifier = {"kind": "lookup", "tool": "desk__match", "inputs": inputs, "writes": {"customer": "result.customer"}}
    limited = verifier | {"ip_limit": {"max": 2, "per": "1h"}}
    agent = api.create(model=model, state=state, verifiers={"order": limited})

    def is_refused(address):
        model_server.call("verify_order")
        return "too many tries" in data_of(api.ask(agent, visitorIp=address), "tool_result")[-1]["text"]

    assert list(map(is_refused, ["192.0.2.7"] * 3 + ["192.0.2.8"])) == [False, False, True, False]
    assert len(desk.calls("match", "A-77")) == 3


def test_a_lookup_does_not_tell_a_partial_match_from_none_and_its_tries_run_out(api, desk, model, model_server):
    state = {"order": {"type": "string"}, "postcode": {"type": "string"}}
    state["customer"] = {"type": "subject", "set_by": ["verifier:order"]}
    inputs = {"order": "state.order", "postcode": "state.postcode", "shop": {"const": "north"}}
    verifier = {"kind": "lookup", "tool": "desk__match", "inputs": inputs, "writes": {"customer": "result.customer"}}
    agent = api.create(model=model, state=state, verifiers={"order": verifier | {"max_attempts": 2}})

    def look_up(order, postcode, after=None):
        calls = [("set_order", {"value": order}), ("set_postcode", {"value": postcode}), ("verify_order", {})]
        model_server.reply("", calls=calls)
        run = api.ask(agent, conversationId=after and after["conversationId"])
        assert "MARK-" not in json.dumps(run) + model_server.requests[-1].text
        return run

    model_server.call("verify_order")
    unset = api.ask(agent)
    assert "state.order" in told(model_server)
    partial, none = look_up("A-1", "S9", unset), look_up("A-2", "S9")
    assert data_of(partial, "tool_result") == data_of(none, "tool_result")
    assert written(look_up("A-1", "N1", none)) == {"verifier:order": {"customer": {"id": "C-7"}}}
    assert "C-7" not in told(model_server)
    look_up("A-1", "S8", partial)
    assert written(look_up("A-1", "N1", partial)) == {}
    assert desk.calls("match", "A-1") == [["S9", "north"], ["N1", "north"], ["S8", "north"]]


def test_a_token_writes_as_host_once_and_is_not_stored(shared, server, api, model, model_server):
    verifier = {"kind": "host_jwt", "algorithm": "HS256", "secret": SECRET, "issuer": "shop", "audience": "chat"}
    state = {"customer": {"type": "subject", "set_by": ["host"]}}
    agent = api.create(model=model, state=state, verifiers={"site": verifier | {"claims": {"customer": {"id": "sub"}}}})

    def sign():
        claims = {"iss": "shop", "aud": "chat", "iat": int(time.time()), "exp": int(time.time()) + 300}
        return jwt.encode({"alg": "HS256"}, claims | {"jti": unique("jti"), "sub": "C-9"}, OctKey.import_key(SECRET))

    def start(**fields):
        return api.send(
            "startRun", f"run {{ {RUN} }}", **{"agentId": agent["id"], "message": "Hi", "wait": True} | fields
        )

    token, key = sign(), unique("key")
    assert faults(start(identityToken=token, message=" ")) == [("INVALID", "message")]
    run = start(identityToken=token, idempotencyKey=key)["run"]
    assert written(run) == {"host": {"customer": {"id": "C-9"}}}
    assert start(identityToken=token, idempotencyKey=key)["run"]["id"] == run["id"]
    again = start(identityToken=token)
    assert faults(again) == [("FORBIDDEN", "identity_token")]
    assert "used already" in again["problems"][0]["message"]
    assert faults(start(identityToken=sign()[:-5])) == [("FORBIDDEN", "identity_token")]
    assert faults(start(identityToken=token, agentId=api.create(model=model)["id"])) == [("INVALID", "identity_token")]
    assert len(model_server.requests) == 1
    assert token.rpartition(".")[2] not in shared.dump()

    chat = server.user("editor")
    assert 'name="identity_token"' in chat.http.get(f"/agents/{agent['id']}/chat").text
    chat.http.post(f"/agents/{agent['id']}/chat", data={"message": "Hi", "identity_token": sign()})
    (in_chat,) = chat.query("{ conversations { nodes { runs { nodes { id } } } } }")["nodes"][0]["runs"]["nodes"]
    chat.close()
    assert written(api.wait(in_chat)) == written(run)
    printed = shared.cli("run", agent["id"], "Hi", "--head", "--json", env={"RETINUE_IDENTITY_TOKEN": sign()})
    assert written(api.run(json.loads(printed))) == written(run)
